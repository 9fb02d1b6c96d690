"""list."""

from envbuild.cli import views
from envbuild.cli.app import Json, app, example, open_session
from envbuild.cli.output import Reply, Table


@app.command("list", epilog=example("envbuild list"))
def list_records(json: Json = False) -> Reply:
    """List the manifests on record, oldest first, and the channels that use them."""
    from envbuild.workflows import records as workflow

    session = open_session()
    records = workflow.list_records(session)
    rows = [
        (
            one.manifest.id[:12],
            f"{one.manifest.name}@{one.manifest.cell}",
            views.moment(one.manifest.annotations.created),
            one.standing,
            one.by_driver,
            ", ".join(one.channels),
        )
        for one in records
    ]
    table = Table(("manifest", "cell", "created (UTC)", "standing", "drivers", "channels"), rows)
    text = table if rows else "Nothing is on record yet. `envbuild render` and `envbuild capture` make records."
    return Reply({"manifests": [one.summary() for one in records], "channels": session.ledger.channels()}, [text])
