import pytest

from bus.telemetry.log import Logger, log


def logged_traceback(caplog, action):
    try:
        action()
    except Exception:
        log.exception("a bug", where="here")
    [record] = caplog.records
    assert (record.levelname, record.getMessage(), record.fields["where"]) == ("ERROR", "a bug", "here")
    return record.fields["traceback"]


def handler():
    raise ValueError("sesame")


def attempt():
    """Calls the handler from a frame that belongs to `bus.attempt`, as a real attempt does."""
    eval("handler()", {"__name__": "bus.attempt.run", "handler": handler})


def bug_while_settling():
    try:
        attempt()
    except ValueError:
        {}["missing"]


def group():
    try:
        attempt()
    except ValueError as error:
        raise ExceptionGroup("tasks", [error]) from None


def test_our_own_bug_is_logged_with_its_frames_and_text(caplog):
    text = logged_traceback(caplog, bug_while_settling)
    assert text.endswith("in bug_while_settling\nKeyError: 'missing'")


@pytest.mark.parametrize("action", [attempt, bug_while_settling, group])
def test_the_text_of_a_handlers_exception_is_left_out(caplog, action):
    text = logged_traceback(caplog, action)
    assert "in handler\nValueError" in text
    assert "sesame" not in text


def test_handlers_cannot_log_a_traceback():
    assert not hasattr(Logger(), "exception")
