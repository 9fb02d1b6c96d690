"""One place to run for each kind of runner, for the suite that all of them pass.

A site has an `address` for --engine, the variables (`env`) that reaching it takes, `plug_in` and `unplug` for the
stand-in card, `leftovers()` to list its jobs and containers, and `running()` to count those that have started.
"""
