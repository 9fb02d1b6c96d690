# The labels of a report. A verdict, a standing, an action and a heading of `diff` go by their own word.
tagline: {en: What is approved, zh: 已批准的环境}
written: {en: Written, zh: 生成于}
warnings: {en: Warnings, zh: 警告}
close: {en: Close, zh: 关闭}

channels: {en: Channels, zh: 通道}
no channels: {en: Nothing has been promoted yet., zh: 尚未发布任何环境。}
channel: {en: Channel, zh: 通道}
live: {en: Live, zh: 当前发布}
release: {en: Release, zh: 发布}
rollback target: {en: Rollback target, zh: 回滚目标}
none: {en: none, zh: 无}
passed on: {en: Passed on driver, zh: 已通过的驱动}
failed on: {en: Failed on driver, zh: 未通过的驱动}
drifted:
  en: The channel's tag does not name this image. Pull it by its digest.
  zh: 通道的标签没有指向该镜像，请按摘要拉取。
pull: {en: To pull it, zh: 拉取}
pull pinned: {en: "By digest, which never moves", zh: 按摘要拉取，内容永不改变}
to run: {en: To run it on the host that keeps this channel, zh: 在保存该通道的主机上运行}

packages: {en: Packages, zh: 软件包}
search: {en: "Who holds this package?", zh: 哪些环境含有该软件包？}
search help:
  en: "Python and OS packages, by a part of the name or with a range: ssl, numpy<2, torch==2.9.*"
  zh: 可查 Python 和系统软件包。输入名称的一部分，或加上版本范围：ssl、numpy<2、torch==2.9.*
search needs script: {en: The search needs JavaScript., zh: 搜索需要启用 JavaScript。}
only approved: {en: Only what is live or a rollback target, zh: 仅限当前发布和回滚目标}
no match: {en: No environment holds that., zh: 没有环境含有该软件包。}
bad question:
  en: Here a range takes plain numbers, as in numpy>=1.26,<2. For other versions use envbuild list --holding.
  zh: 此处的版本范围只接受数字，例如 numpy>=1.26,<2。其他写法请使用 envbuild list --holding。
too many: {en: More packages match. Type more of the name., zh: 还有更多匹配项，请输入更完整的名称。}
name: {en: Name, zh: 名称}
version: {en: Version, zh: 版本}
kind: {en: Kind, zh: 类别}
held by: {en: Held by, zh: 所在环境}
approved packages:
  en: The Python packages of what is live or a rollback target. For the rest, use
  zh: 以下是当前发布和回滚目标中的 Python 软件包。查询其余内容请使用

cells: {en: Cells, zh: 组合}
cell: {en: Cell, zh: 组合}
cells help:
  en: The colour is the verdict, and the numbers are its reasons. Below it is what the checks found. Choose a cell for more.
  zh: 颜色表示兼容性结论，数字是原因编号，下方是检查结果。点击组合可查看详情。
only built: {en: A registry knows only the cells that were built., zh: 镜像仓库只记录已构建的组合。}
verdict: {en: Verdict, zh: 兼容性结论}
supported: {en: supported, zh: 支持}
unverified: {en: unverified, zh: 未验证}
rejected: {en: rejected, zh: 不支持}
hide rejected: {en: Hide rejected cells, zh: 隐藏不支持的组合}
reasons: {en: Reasons, zh: 原因}
known issues: {en: Known issues, zh: 已知问题}
reasons and issues: {en: Reasons and known issues, zh: 原因与已知问题}
source: {en: Source, zh: 来源}
nearest: {en: Nearest that works, zh: 最接近的可用组合}
not built: {en: not built, zh: 未构建}

evidence: {en: Evidence, zh: 验证记录}
evidence by driver: {en: Evidence by driver and card, zh: 各驱动与加速卡的验证记录}
no environments: {en: No environment is on record., zh: 没有环境记录。}
environments: {en: Environments, zh: 环境}
environment: {en: Environment, zh: 环境}
other environments: {en: Other environments, zh: 其他环境}
standing: {en: Standing, zh: 总体结果}
passed: {en: passed, zh: 通过}
failed: {en: failed, zh: 失败}
mixed: {en: mixed, zh: 部分通过}
unproven: {en: unproven, zh: 待检查}
never tested: {en: Never tested., zh: 从未检查。}
driver: {en: Driver, zh: 驱动}
card: {en: Card, zh: 加速卡}
no driver: {en: no driver, zh: 无驱动}
no card: {en: no card, zh: 无加速卡}
result: {en: Result, zh: 结果}
hosts: {en: Hosts, zh: 主机}
host: {en: Host, zh: 主机}
last run: {en: Last run (UTC), zh: 最近检查（UTC）}
failures: {en: Failures that stand, zh: 尚未消除的失败}
detail: {en: Detail, zh: 详情}
created: {en: Created (UTC), zh: 创建时间（UTC）}
manifest: {en: Manifest, zh: 清单}

history: {en: History, zh: 历史}
time: {en: Time (UTC), zh: 时间（UTC）}
action: {en: Action, zh: 操作}
promote: {en: promote, zh: 发布}
rollback: {en: rollback, zh: 回滚}
adopt: {en: adopt, zh: 接管}
forced: {en: forced, zh: 强制}
despite: {en: Despite failures on, zh: 已忽略失败的主机}
who: {en: By, zh: 操作人}
approver: {en: Approver, zh: 批准人}
drivers then: {en: Drivers passed by then, zh: 当时已通过的驱动}
reason: {en: Reason, zh: 原因}
earlier releases: {en: Earlier releases, zh: 更早的发布}
changes: {en: Differences, zh: 差异}
more changes: {en: For all of them, zh: 查看全部差异}
old: {en: Old, zh: 原值}
new: {en: New, zh: 新值}
platform: {en: Platform, zh: 平台}
Python package: {en: Python package, zh: Python 包}
OS package: {en: OS package, zh: 系统包}
"driver: passed on": {en: Passed on driver, zh: 已通过的驱动}
"driver: failed on": {en: Failed on driver, zh: 未通过的驱动}
"driver: at least": {en: Minimum driver, zh: 最低驱动版本}
"driver: paired with": {en: Paired driver, zh: 配套驱动}
base image: {en: Base image, zh: 基础镜像}
OS: {en: OS, zh: 操作系统}
architecture: {en: Architecture, zh: 架构}
setting: {en: Setting, zh: 设置}
base: {en: Base, zh: 基础镜像}
os: {en: OS, zh: 操作系统}
sdk: {en: SDK, zh: SDK}
python: {en: Python, zh: Python}
check: {en: Check, zh: 检查项}
number: {en: "No.", zh: 编号}
