"""The flags that say where containers run."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from envbuild.errors import BadInput

if TYPE_CHECKING:
    from envbuild.runners.options import Site

ADDRESSES = "kubernetes://[CONTEXT][/NAMESPACE], slurm://[PARTITION], apptainer://, podman://, a Docker URL or context"

Engine = Annotated[str | None, Option("--engine", metavar="ENGINE", help=f"Where to run: {ADDRESSES}.")]
Resource = Annotated[
    str | None, Option(metavar="NAME", help="The cards' Kubernetes resource, gres or CDI kind; default: the stack's.")
]
Cards = Annotated[int | None, Option(min=1, metavar="N", help="How many cards to ask a cluster for; default 1.")]
Selector = Annotated[list[str] | None, Option(metavar="LABEL=VALUE", help="Only a cluster's nodes that match.")]
PodTemplate = Annotated[Path | None, Option(metavar="FILE", help="Tolerations, pull secrets and labels for pods.")]
Wait = Annotated[
    float | None, Option(min=0, max=7 * 86400, metavar="SECONDS", help="How long a job may wait for free cards.")
]


def site_of(
    resource: str | None, cards: int | None, selector: list[str] | None, pod_template: Path | None, wait: float | None
) -> "Site":
    from envbuild.runners.options import Site

    labels: dict[str, str] = {}
    for text in selector or ():
        label, equals, value = (part.strip() for part in text.partition("="))
        if not (label and equals) or labels.setdefault(label, value) != value:
            hint = "Write LABEL=VALUE, and repeat --selector for each other label that a node must have."
            raise BadInput("usage", f"--selector '{text}' does not give one label one value.", hint)
    return Site(resource, cards, labels, pod_template, wait)
