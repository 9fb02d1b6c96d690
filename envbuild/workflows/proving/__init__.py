"""The steps of `test` and `accept`: running an environment on hosts with cards."""
