<?php

namespace App\Queue;

use Illuminate\Container\Container;
use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Contracts\Queue\Job as JobContract;
use Illuminate\Queue\Jobs\Job;
use Illuminate\Queue\WorkerOptions;

/** One of Fusee's jobs, as Laravel's worker expects it. */
class FuseeJob extends Job implements JobContract
{
    private int $releasedFor = 0;
    private ?\Throwable $failure = null;

    public function __construct(Container $app, public \Fusee\Job $fusee, private WorkerOptions $options)
    {
        $this->container = $app;
        $this->connectionName = 'fusee';
    }

    /** Laravel's worker sees to middleware, events, $tries, $backoff and failed(). */
    public function run(): void
    {
        $error = null;
        try {
            $this->container['queue.worker']->process($this->connectionName, $this, $this->options);
        } catch (\Throwable $error) {
            $this->container[ExceptionHandler::class]->report($error);
        } finally {
            $this->container->forgetScopedInstances();
        }
        if ($this->hasFailed()) {
            throw new \Fusee\Abort($this->describe($this->failure), 0, $this->failure);
        }
        if ($this->isReleased()) {
            throw $error
                ? new \Fusee\Retry($this->describe($error), $this->releasedFor, $error)
                : new \Fusee\Snooze($this->releasedFor);
        }
    }

    private function describe(?\Throwable $error): string
    {
        return "{$this->resolveName()}: " . ($error?->getMessage() ?? 'it called fail()');
    }

    public function release($delay = 0)
    {
        parent::release($delay);
        $this->releasedFor = max(0, $this->secondsUntil($delay));
    }

    public function fail($e = null)
    {
        $this->failure = $e;
        parent::fail($e);
    }

    /** It stops at $tries, or Laravel would refuse to run a job after a crash or `fusee retry`. */
    public function attempts()
    {
        $tries = $this->maxTries() ?? $this->options->maxTries;
        return $tries ? min($this->fusee->attempt, $tries) : $this->fusee->attempt;
    }

    public function getJobId()
    {
        return (string) $this->fusee->id;
    }

    public function getRawBody()
    {
        return json_encode($this->fusee->args);
    }

    public function payload()
    {
        return $this->fusee->args;
    }
}
