"""Work that waits for a person is no problem, but is never left unsaid."""

from fusee.admin.explain import attention, health, report
from fusee.cli import report_text

DAY = 86400.0


def everywhere(store):
    """What the health check, the report and the overview each say."""
    return (
        "\n".join(health.check(store).notes),
        report_text.heading(report.make(store, DAY)),
        "\n".join(item.text for item in attention.listed(store)),
    )


def test_a_forgotten_pause_is_in_the_report(local):
    app = local.load().app
    assert "held up" not in report_text.summary(report.make(app.store, DAY))
    app.pause("mail")
    app.pause_all()
    for said in everywhere(app.store):
        assert "ueue mail is paused" in said and "Every host is in maintenance" in said
    assert "held up" in report_text.summary(report.make(app.store, DAY))


def test_a_strict_order_that_stands_still_is_named_after_its_failure_is_forgotten(project):
    shop = project.load("""
        @app.task(name="book", ordered="strict", key="account", retry=0)
        def book(account, ok):
            assert ok
    """)
    app = shop.app
    alone, failed = shop.book.enqueue("a", False), shop.book.enqueue("b", False)
    shop.book.enqueue("b", True)
    app.drain()
    app.store.advance_clock(int(2 * DAY * 10**6))
    for said in everywhere(app.store):
        assert f"fusee retry {failed.id}" in said and f"fusee retry {alone.id}" not in said
    failed.cancel()
    assert not any("fusee retry" in said for said in everywhere(app.store))
