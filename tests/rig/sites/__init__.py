"""One place to run for each kind of runner, for the suite that all of them pass.

A site has an `address` for --engine, the variables (`env`) that reaching it takes, `plug_in` and `unplug` for the
stand-in card, `leftovers()` to list its jobs and containers, and `running()` to count those that have started.
"""

from tests.rig.vendors import plug_in_musa


def with_cards(site, count=1):
    """The body of a `site` fixture: the site has sound cards during the test, and no job afterwards."""
    plug_in_musa(site, count=count)
    yield site
    site.unplug()
    leftovers = site.leftovers()
    assert leftovers == [], f"a job outlived its command: {leftovers}"
