<?php
// Takes the place of `php artisan queue:work`. It boots Laravel once, and then serves jobs.

require_once __DIR__ . '/vendor/autoload.php';

$app = require __DIR__ . '/bootstrap/app.php';
$app->make(Illuminate\Contracts\Console\Kernel::class)->bootstrap();
$options = new Illuminate\Queue\WorkerOptions(maxTries: 1); // for a job class without $tries

Fusee\serve(fn ($args, $job) => (new App\Queue\FuseeJob($app, $job, $options))->run());
