import time


def wait_until(condition, timeout_s=120):
    """Poll `condition` until it returns a true value."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_s} s"
        time.sleep(0.01)
