<?php

namespace App\Jobs;

use Illuminate\Bus\Queueable;
use Illuminate\Contracts\Queue\ShouldQueue;
use Illuminate\Foundation\Bus\Dispatchable;
use Illuminate\Queue\InteractsWithQueue;

/** An ordinary Laravel job, which knows nothing of Fusee. */
class SendInvoice implements ShouldQueue
{
    use Dispatchable;
    use InteractsWithQueue;
    use Queueable;

    public $tries = 2;
    public $timeout = 60;

    public function __construct(public int $order)
    {
    }

    public function handle(): void
    {
        if ($this->order === 13) {
            throw new \RuntimeException('the order has no address');
        }
        echo "invoice for order $this->order\n";
    }

    public function failed(\Throwable $error): void
    {
        echo "gave up on order $this->order\n";
    }
}
