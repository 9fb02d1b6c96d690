"""What `promote` and `rollback` share."""
