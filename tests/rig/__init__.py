"""Private engines, servers, toy packages, and stand-ins for vendors' hardware. No card is involved anywhere."""
