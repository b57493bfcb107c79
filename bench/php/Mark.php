<?php

namespace App\Jobs;

/** The job that both Laravel's own worker and Fusee run. */
class Mark implements \Illuminate\Contracts\Queue\ShouldQueue
{
    use \Illuminate\Bus\Queueable;
    use \Illuminate\Queue\InteractsWithQueue;

    public function __construct(public array $body)
    {
    }

    public function handle(): void
    {
        $now = microtime(true);
        file_put_contents('runs', pack('qdd', $this->body['id'], $now, $now), FILE_APPEND);
    }
}
