<?php
// What a controller would do: `php dispatch.php 7 8 13` dispatches a job for each of these orders.

require_once __DIR__ . '/vendor/autoload.php';

$app = require __DIR__ . '/bootstrap/app.php';
$app->make(Illuminate\Contracts\Console\Kernel::class)->bootstrap();

Illuminate\Support\Facades\DB::transaction(function () use ($argv) {
    foreach (array_slice($argv, 1) as $order) {
        App\Jobs\SendInvoice::dispatch((int) $order);
    }
});
