"""Kubernetes as a runner: each job is a Job, which never outlives the command."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial

from envbuild.engine.owner import is_orphan
from envbuild.errors import Unavailable
from envbuild.files import unique
from envbuild.model.proving import RunOptions
from envbuild.progress import Progress
from envbuild.runners.kinds import RunnerContext
from envbuild.runners.kubernetes import jobs, pods
from envbuild.runners.kubernetes.address import Connection, connect
from envbuild.runners.kubernetes.api import ClusterRefusal, path_of
from envbuild.runners.kubernetes.batch import Batch
from envbuild.runners.kubernetes.container import PodContainer
from envbuild.runners.kubernetes.delays import Delays
from envbuild.runners.kubernetes.launch import JobLaunch, job_for
from envbuild.runners.kubernetes.removal import remove_jobs
from envbuild.runners.kubernetes.template import Object
from envbuild.runners.kubernetes.together import run_together
from envbuild.runners.kubernetes.workloads import Workloads
from envbuild.runners.launch import RunRequest
from envbuild.runners.options import DeviceRequest
from envbuild.runners.runner import Access, DeviceAccess, ImageSource, Job, Outcome, Runner, run_job
from envbuild.runners.running import RunningContainer
from envbuild.tasks import Once


def open_runner(context: RunnerContext) -> Runner:
    site_pods = pods.Pods.of(context.site)
    return KubernetesRunner(connect(context.address or "", context.progress), site_pods, context.progress)


class KubernetesRunner:
    is_local = False
    plain_runtime = None

    def __init__(self, connection: Connection, site_pods: pods.Pods, progress: Progress) -> None:
        self._connection, self._pods, self._progress = connection, site_pods, progress
        self.name = self.endpoint = connection.address
        self.workloads = Workloads(connection, progress)
        # By the jobs' name for an image.
        self._platforms: dict[str, str] = {}
        self._once = Once()

    def obtain(self, image: ImageSource) -> str:
        name = str(image.pinned())
        self._platforms[name] = image.content.platform
        return name

    def discard(self, name: str, image_id: str) -> bool:
        """Each node's kubelet removes the images that no pod uses."""
        return True

    def device_access(self, image: str, options: RunOptions, device_request: DeviceRequest) -> DeviceAccess:
        return self._pods.device_access(options, device_request)

    def nodes(self, access: Access) -> list[str]:
        nodes = self._matching_nodes()
        wanted = f"the labels {self._label_selector}"
        if access.resource and not self._pods.site.selector:
            # A node that has lost all of its cards still names the resource, and is the one to look at.
            nodes = [node for node in nodes if access.resource in node["status"].get("capacity", {})]
            wanted = f"the resource {access.resource}"
        if not nodes:
            hint = "Check --selector and --resource against `kubectl describe nodes`."
            raise Unavailable("no-nodes", f"No node of {self.name} has {wanted}.", hint)
        return sorted(node["metadata"]["name"] for node in nodes)

    @property
    def _label_selector(self) -> str:
        terms = self._pods.selector.items()
        return ",".join(f"{label} in ({value})" if "," in value else f"{label}={value}" for label, value in terms)

    def _matching_nodes(self) -> list[Object]:
        api = self._connection.api
        return self._once.do("nodes", lambda: api.list(path_of("nodes"), labelSelector=self._label_selector))

    def _could_fit(self, job: Job, node_count: int) -> bool:
        try:
            nodes = [node for node in self._matching_nodes() if job.node in (None, node["metadata"]["name"])]
        except ClusterRefusal:
            # With no right to see the nodes, only waiting will tell.
            return True
        return sum(_cards_of(node, job.access.resource) >= job.access.cards for node in nodes) >= node_count

    def _delays(self, job: Job, node_count: int = 1) -> Delays:
        return Delays(self._pods.site.wait, partial(self._could_fit, job, node_count))

    def _pod(self, job: Job) -> Object:
        return self._pods.pod(job.image, self._platforms[job.image], job.access)

    def _check_pod(self, job: Job) -> Object:
        pod = self._pod(job)
        pod["metadata"].setdefault("labels", {})[jobs.CHECK_LABEL] = "true"
        return pod

    def created(self, job: Job) -> AbstractContextManager[PodContainer]:
        return self._created(job, self._check_pod(job))

    @contextmanager
    def _created(self, job: Job, pod: Object) -> Iterator[PodContainer]:
        with Batch(self._connection, self._progress).removed_afterwards() as batch:
            yield PodContainer(self._connection, batch, batch.add(job, pod, self._delays(job)))

    def run_all(self, jobs: Sequence[Job]) -> list[Outcome]:
        if len(jobs) < 2:
            # One job alone can have its output followed.
            return [run_job(self, job) for job in jobs]
        with Batch(self._connection, self._progress).removed_afterwards() as batch:
            for job in jobs:
                batch.add(job, self._check_pod(job), self._delays(job))
            return batch.outcomes()

    def run_together(self, job: Job, count: int) -> list[Outcome]:
        with Batch(self._connection, self._progress).removed_afterwards() as batch:
            return run_together(batch, job, [self._check_pod(job) for _ in range(count)], self._delays(job, count))

    def launch(self, image: str, access: Access, request: RunRequest) -> JobLaunch:
        if request.network == "none":
            self._progress.warn("A pod always has the cluster's network. Only a NetworkPolicy takes it away.")
        job = job_for(image, access, request)
        by_hand = jobs.job_object(unique()[:10], 0, job, self._pod(job), self._delays(job).longest)
        # It would be taken for an orphan once this command has ended.
        del by_hand["metadata"]["annotations"]
        return JobLaunch(self._connection, by_hand, job, partial(self._created, pod=self._pod(job)))

    @property
    def listed_address(self) -> str:
        return self.workloads.address

    def running(self) -> list[RunningContainer]:
        return self.workloads.running()

    def close(self) -> None:
        self._connection.api.close()

    def remove_orphans(self) -> None:
        connection = self._connection
        # Missing rights are reported by the job that follows.
        with suppress(ClusterRefusal):
            ours = connection.api.list(path_of("jobs", connection.namespace), labelSelector=jobs.BATCH_LABEL)
            orphans = [job for job in ours if (owner := jobs.owner_of(job)) and is_orphan(owner)]
            for batch in {job["metadata"]["labels"][jobs.BATCH_LABEL] for job in orphans}:
                remove_jobs(connection, batch)


def _cards_of(node: Object, resource: str | None) -> int:
    """Kubernetes writes a thousand as 1k."""
    return int(node["status"].get("allocatable", {}).get(resource, "0").replace("k", "000").replace("M", "000000"))
