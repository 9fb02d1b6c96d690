"""doctor: checks whether this host can build and test environments."""

from envbuild import results
from envbuild.errors import EnvbuildError, Refused, Unavailable
from envbuild.model.evidence import Host
from envbuild.runners.options import DeviceRequest
from envbuild.session import Session
from envbuild.stacks import load_stack
from envbuild.workflows.diagnosing.cards import check_cards
from envbuild.workflows.diagnosing.disks import check_disks
from envbuild.workflows.diagnosing.engine import check_buildkit, check_engine, check_runtime
from envbuild.workflows.diagnosing.home import check_records, check_sharing, check_store, is_shared


def doctor(session: Session, stack_name: str | None, device_request: DeviceRequest) -> results.DoctorResult:
    stack = load_stack(stack_name) if stack_name else None

    engine_finding = check_engine(session)
    engine = session.engine if engine_finding.status == "ok" else None
    findings = [engine_finding]
    if engine:
        findings.append(check_buildkit(session))
        findings.append(check_runtime(session, stack, device_request))

    host = None
    if stack:
        cards = check_cards(session, engine, stack, device_request)
        findings += cards.findings
        host = _host_result(cards.host)

    findings += check_disks(session.home, engine)
    findings.append(check_store(session))
    findings.append(check_records(session))
    if is_shared(session.home):
        findings.append(check_sharing(session.home))
    return results.DoctorResult(findings=findings, host=host, error=_error(findings))


def _host_result(host: Host) -> results.Host:
    return results.Host(driver=host.driver, devices=[results.Device(name, host.model) for name in host.devices])


def _error(findings: list[results.Finding]) -> EnvbuildError | None:
    """Damage in the home is reported first. Its exit code differs from that of a missing engine or card."""
    failed = [finding for finding in findings if finding.status == "failed"]
    for finding in failed:
        if finding.name in ("store", "records"):
            return Refused("unfit", f"{finding.name}: {finding.message}", finding.remedy)
    if failed:
        return Unavailable("unfit", f"{failed[0].name}: {failed[0].message}", failed[0].remedy)
    return None
