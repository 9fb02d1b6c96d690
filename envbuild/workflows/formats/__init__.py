"""Writes files for other tools: an SBOM, a Kubernetes Pod, a Slurm job script, and JUnit XML."""

from typing import TYPE_CHECKING

from envbuild.lazy import modules_on_first_use

# Each of these needs a large library that the others do not.
if TYPE_CHECKING:
    from envbuild.workflows.formats import pod_spec as pod_spec
    from envbuild.workflows.formats import sbatch_script as sbatch_script
    from envbuild.workflows.formats import sbom as sbom
else:
    __getattr__ = modules_on_first_use(__name__)
