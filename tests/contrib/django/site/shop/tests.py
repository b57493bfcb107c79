"""Run by `manage.py test`, as a user's own tests are."""

import contextlib
import importlib
import json
from datetime import timedelta
from unittest import mock

from asgiref.sync import sync_to_async
from django.db import transaction
from django.test import SimpleTestCase, TestCase, TransactionTestCase
from django.utils import timezone

import fusee
from fusee.contrib.django import app
from fusee.model.environment import secrets
from fusee.testing import Sandbox
from shop import tasks
from shop.models import Order, Ticket

signals = importlib.import_module(f"{tasks.framework.__name__}.signals")
exceptions = importlib.import_module(f"{tasks.framework.__name__}.exceptions")


def drained(result):
    app.drain()
    result.refresh()
    return result


class InBothKinds:
    def setUp(self):
        assert app.jobs() == []  # whatever the test before left

    def test_a_task_runs_and_sees_the_test_s_data(self):
        response = self.client.get("/buy")
        result = tasks.framework.default_task_backend.get_result(response.text)
        assert (result.status, result.attempts, result.started_at) == ("READY", 0, None)
        assert (drained(result).return_value, result.attempts) == (7, 1)
        assert result.enqueued_at <= result.finished_at >= result.started_at

    def test_a_result_that_is_read_back_equals_the_one_that_enqueue_returned(self):
        hour = timedelta(hours=1)
        for run_after in None, timezone.now() + hour, timezone.now() - hour:
            result = tasks.add.using(priority=3, run_after=run_after).enqueue(1, b=2)
            assert tasks.add.get_result(result.id) == result

    async def test_so_does_an_async_one(self):
        await Order.objects.acreate()
        result = await tasks.count.aenqueue()
        job = await tasks.total.aenqueue((await Order.objects.acreate(total=3)).pk)
        await sync_to_async(app.drain)()
        await result.arefresh()
        assert (result.return_value, result.task.queue_name, await job) == (2, "mail", 3)

    def test_a_result_that_repeats_an_env_file_s_secret_is_read_as_it_was(self):
        with mock.patch.object(secrets, "of_process", ["4411"]):
            assert drained(tasks.add.enqueue(4400, 11)).return_value == 4411

    def test_a_rollback_takes_the_job_with_it(self):
        with contextlib.suppress(KeyError), transaction.atomic():
            tasks.add.enqueue(1), tasks.total.enqueue(1)
            raise KeyError
        kept = tasks.add.enqueue(2)
        assert [str(job.id) for job in app.jobs()] == [kept.id]

    def test_a_job_s_failed_query_spoils_no_other_job(self):
        order = Order.objects.create(total=3)
        jobs = [tasks.repeat.enqueue(order.pk, raw) for raw in (False, True)]
        jobs.append(tasks.total.enqueue(order.pk))
        app.drain()
        assert [job.state for job in jobs] == ["failed", "failed", "done"]

    def test_a_lock_leaves_no_connection_to_the_test_database(self):
        with app.lock("orders"), self.assertRaises(fusee.LockHeld), app.lock("orders"):
            pass


class WithCommits(InBothKinds, TransactionTestCase):
    pass


class Tasks(InBothKinds, TestCase):
    def test_a_failure_is_final_and_keeps_its_class(self):
        result = drained(tasks.parse.enqueue("{"))
        [error] = result.errors
        assert (result.status, error.exception_class) == ("FAILED", json.JSONDecodeError)
        assert "in parse" in error.traceback

    def test_fusee_s_options_work_on_a_django_task(self):
        result = tasks.flaky.enqueue(3)
        assert tasks.flaky.enqueue(succeeds_at=3).id == result.id
        assert drained(result).return_value == [3, 2]
        assert [error.exception_class for error in result.errors] == [ValueError] * 2

    def test_run_after_priority_and_cancel(self):
        when = timezone.now() + timedelta(hours=1)
        later = tasks.add.using(run_after=when, priority=-3).enqueue(1, b=2)
        found = tasks.add.get_result(drained(later).id)
        assert (found.status, found.args, found.kwargs) == ("READY", [1], {"b": 2})
        assert (found.task.run_after, found.task.priority) == (when, -3)
        app.job(later.id).cancel()
        assert drained(later).status == "FAILED"
        assert later.errors[0].exception_class is fusee.JobFailed

    def test_signals(self):
        heard = []

        def hear(task_result, **details):
            heard.append(task_result.status)

        for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
            signal.connect(hear)
        drained(tasks.count.enqueue()), drained(tasks.parse.enqueue("{"))
        assert heard == ["READY", "RUNNING", "SUCCESSFUL", "READY", "RUNNING", "FAILED"]
        for code, status in (0, "SUCCESSFUL"), (3, "FAILED"):
            assert drained(tasks.leave.enqueue(code)).status == heard[-1] == status
        assert (drained(tasks.nap.enqueue()).status, heard[-1]) == ("READY", "RUNNING")

    def test_bad_ids_and_arguments_are_refused(self):
        for id in ("", "x", "-1", "9" * 5000, "999", str(tasks.total.enqueue(1).id)):
            self.assertRaises(exceptions.TaskResultDoesNotExist, tasks.add.get_result, id)
        for args in ([], [Order()]):
            self.assertRaises(TypeError, tasks.add.enqueue, *args)
        assert len(app.jobs()) == 1

    def test_models_are_action_objects(self):
        order, gone = Order.objects.create(total=1), Order.objects.create()
        jobs = [app.enqueue_action(one, "double") for one in (order, order, gone)]
        app.enqueue_action(Ticket.objects.create(), "close")
        Order.objects.filter(pk=order.pk).update(total=4)
        gone.delete()
        assert (app.drain(), Order.objects.get().total, Ticket.objects.count()) == (3, 8, 0)
        assert app.jobs_of(order) == jobs[:1] and "is gone" in jobs[2].error

    def test_a_sandbox_gives_it_a_clock(self):
        Order.objects.create()
        with Sandbox(app) as sandbox:
            assert sandbox.run_for("26h") in (1, 2)
            assert app.jobs("done")[0].result() == 1
        assert app.jobs() == []


class WithoutADatabase(SimpleTestCase):
    def test_an_enqueue_is_refused_like_any_query(self):
        self.assertRaisesRegex(AssertionError, "not allowed", tasks.add.enqueue, 1)
