"""How much memory a call takes."""

import plait as pl


def peak_bytes(device, call):
    """The most that `call` holds at once, its result included."""
    pl.reset_memory_stats(device)
    before = pl.memory_stats(device).live_bytes
    call()
    return pl.memory_stats(device).peak_bytes - before
