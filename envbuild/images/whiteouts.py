"""Whiteouts: the special file names with which an OCI layer deletes the files of lower layers."""

# The entry `.wh.NAME` deletes NAME from the same folder.
WHITEOUT = ".wh."
# This entry hides everything that lower layers have in its folder.
OPAQUE_WHITEOUT = f"{WHITEOUT}{WHITEOUT}.opq"
# For the messages that refuse such a name.
WHY_RESERVED = f"a name that begins with {WHITEOUT} deletes a file"


def has_whiteout(path: str) -> bool:
    """Tell whether any part of a path is a whiteout's name."""
    return f"/{WHITEOUT}" in f"/{path}"
