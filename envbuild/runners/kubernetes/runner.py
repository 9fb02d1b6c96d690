"""Kubernetes as a runner. Each job becomes a Kubernetes Job, which is removed when the job ends."""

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
from envbuild.runners.kubernetes.delays import WaitPolicy
from envbuild.runners.kubernetes.launch import JobLaunch, job_for
from envbuild.runners.kubernetes.objects import Object
from envbuild.runners.kubernetes.removal import remove_jobs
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
        self._connection = connection
        self._pods = site_pods
        self._progress = progress
        self.name = self.endpoint = connection.address
        self.workloads = Workloads(connection, progress)
        # The platform of each image, by the name that `obtain` returned.
        self._platforms: dict[str, str] = {}
        self._once = Once()

    def obtain(self, image: ImageSource) -> str:
        name = str(image.pinned())
        self._platforms[name] = image.content.platform
        return name

    def discard(self, name: str, image_id: str) -> bool:
        """There is nothing to do, because each node's kubelet removes the images that no pod uses."""
        return True

    def device_access(self, image: str, options: RunOptions, device_request: DeviceRequest) -> DeviceAccess:
        return self._pods.device_access(options, device_request)

    def nodes(self, access: Access) -> list[str]:
        nodes = self._matching_nodes()
        requirement = f"the labels {self._label_selector}"
        if access.resource and not self._pods.site.selector:
            # A node that has lost all its cards still lists the resource, with a count of 0. It must be tested too.
            nodes = [node for node in nodes if access.resource in node["status"].get("capacity", {})]
            requirement = f"the resource {access.resource}"
        if not nodes:
            hint = "Check --selector and --resource against `kubectl describe nodes`."
            raise Unavailable("no-nodes", f"No node of {self.name} has {requirement}.", hint)
        return sorted(node["metadata"]["name"] for node in nodes)

    @property
    def _label_selector(self) -> str:
        terms = []
        for label, value in self._pods.selector.items():
            if "," in value:
                terms.append(f"{label} in ({value})")
            else:
                terms.append(f"{label}={value}")
        return ",".join(terms)

    def _matching_nodes(self) -> list[Object]:
        api = self._connection.api
        return self._once.do("nodes", lambda: api.list(path_of("nodes"), labelSelector=self._label_selector))

    def _could_fit(self, job: Job, node_count: int) -> bool:
        """True if enough nodes have enough cards for the job, free or not."""
        try:
            nodes = self._matching_nodes()
        except ClusterRefusal:
            # The user may not list nodes, so the only way to find out is to wait.
            return True
        if job.node:
            nodes = [node for node in nodes if node["metadata"]["name"] == job.node]
        large_enough = [node for node in nodes if _allocatable_cards(node, job.access.resource) >= job.access.cards]
        return len(large_enough) >= node_count

    def _wait_policy(self, job: Job, node_count: int = 1) -> WaitPolicy:
        return WaitPolicy(self._pods.site.wait, partial(self._could_fit, job, node_count))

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
            member = batch.add(job, pod, self._wait_policy(job))
            yield PodContainer(self._connection, batch, member)

    def run_all(self, jobs: Sequence[Job]) -> list[Outcome]:
        if len(jobs) < 2:
            # Only a job that runs alone passes its output to `on_output` while it runs.
            return [run_job(self, job) for job in jobs]
        with Batch(self._connection, self._progress).removed_afterwards() as batch:
            for job in jobs:
                batch.add(job, self._check_pod(job), self._wait_policy(job))
            return batch.outcomes()

    def run_together(self, job: Job, count: int) -> list[Outcome]:
        check_pods = [self._check_pod(job) for _ in range(count)]
        with Batch(self._connection, self._progress).removed_afterwards() as batch:
            return run_together(batch, job, check_pods, self._wait_policy(job, count))

    def launch(self, image: str, access: Access, request: RunRequest) -> JobLaunch:
        if request.network == "none":
            self._progress.warn("A pod always has the cluster's network. Only a NetworkPolicy can block it.")
        job = job_for(image, access, request)
        return JobLaunch(
            self._connection,
            printed_job=self._job_for_kubectl(job),
            job=job,
            create=partial(self._created, pod=self._pod(job)),
        )

    def _job_for_kubectl(self, job: Job) -> Object:
        longest_wait = self._wait_policy(job).longest_wait
        job_object = jobs.job_object(unique()[:10], 0, job, self._pod(job), longest_wait=longest_wait)
        # The annotation names this process as the owner. The Job would be removed as an orphan once the process ends.
        del job_object["metadata"]["annotations"]
        return job_object

    @property
    def listed_address(self) -> str:
        return self.workloads.address

    def running(self) -> list[RunningContainer]:
        return self.workloads.running()

    def close(self) -> None:
        self._connection.api.close()

    def remove_orphans(self) -> None:
        # If the user lacks permissions, the next job reports that.
        with suppress(ClusterRefusal):
            for batch_id in self._orphaned_batches():
                remove_jobs(self._connection, batch_id)

    def _orphaned_batches(self) -> set[str]:
        path = path_of("jobs", self._connection.namespace)
        batch_ids = set()
        for job in self._connection.api.list(path, labelSelector=jobs.BATCH_LABEL):
            owner = jobs.owning_process(job)
            if owner and is_orphan(owner):
                batch_ids.add(job["metadata"]["labels"][jobs.BATCH_LABEL])
        return batch_ids


def _allocatable_cards(node: Object, resource: str | None) -> int:
    quantity = node["status"].get("allocatable", {}).get(resource, "0")
    # Kubernetes writes 1000 as 1k.
    return int(quantity.replace("k", "000").replace("M", "000000"))
