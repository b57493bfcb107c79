<?php

namespace App\Queue;

use Illuminate\Contracts\Queue\Queue as QueueContract;
use Illuminate\Database\Connection;
use Illuminate\Queue\Queue;

/** A queue driver whose jobs are those of Fusee's command "laravel". */
class FuseeQueue extends Queue implements QueueContract
{
    private const COMMAND = 'laravel';

    /** The database must be Fusee's. A job that is dispatched in a transaction is part of it. */
    public function __construct(private Connection $database)
    {
    }

    public function push($job, $data = '', $queue = null)
    {
        return $this->later(0, $job, $data, $queue);
    }

    public function later($delay, $job, $data = '', $queue = null)
    {
        $insert = fn ($payload) => $this->pushRaw($payload, $queue, [
            'delay' => max(0, $this->secondsUntil($delay)),
        ]);
        $payload = $this->createPayload($job, $queue, $data);
        return $this->enqueueUsing($job, $payload, $queue, $delay, $insert);
    }

    public function pushRaw($payload, $queue = null, array $options = [])
    {
        $args = json_decode($payload, true, flags: JSON_THROW_ON_ERROR);
        $options += ['queue' => $queue, 'timeout' => $args['timeout'] ?? null];
        return \Fusee\enqueue($this->database->getPdo(), self::COMMAND, $args, array_filter($options));
    }

    public function size($queue = null)
    {
        $jobs = $this->database->table('fusee_job')->where('task', self::COMMAND);
        return ($queue === null ? $jobs : $jobs->where('queue', $queue))->count();
    }

    public function pop($queue = null)
    {
        throw new \LogicException('Fusee hands out these jobs: use `fusee run`, not queue:work.');
    }
}
