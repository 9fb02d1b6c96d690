"""The steps that `push`, `promote` and `rollback` share with each other and with other commands."""
