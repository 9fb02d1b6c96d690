"""Arguments and printing. Workflows are imported inside commands, to keep start-up short."""

import gc

# Most of a short command is imports, during which looking for cycles is wasted.
gc.set_threshold(200_000)
