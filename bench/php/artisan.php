<?php
// The example's application, on the trial's store. `fill` dispatches the jobs on standard input.

require __DIR__ . '/vendor/autoload.php';

$app = require __DIR__ . '/bootstrap/app.php';
$url = json_decode(getenv('BENCH_SETTINGS'), true)['url'];
if (str_starts_with($url, 'redis:')) {
    $app['config']->set([
        'database.redis' => ['client' => 'phpredis', 'default' => ['url' => $url]],
        'queue.default' => 'redis',
        'queue.connections.redis' => ['driver' => 'redis', 'queue' => 'default', 'retry_after' => 90],
        'queue.failed' => ['driver' => 'null'],
    ]);
    $app->register(Illuminate\Redis\RedisServiceProvider::class);
} else {
    $app['config']->set('database.connections.shop.database', $url);
}
$kernel = $app->make(Illuminate\Contracts\Console\Kernel::class);
$kernel->bootstrap();

if ($argv[1] === 'fill') {
    $jobs = array_map(fn ($job) => new App\Jobs\Mark($job), json_decode(fgets(STDIN), true));
    $fill = fn () => $app['queue']->bulk($jobs);
    str_starts_with($url, 'redis:') ? $fill() : $app['db']->transaction($fill);
    exit;
}
$kernel->registerCommand(new Illuminate\Queue\Console\WorkCommand($app['queue.worker'], $app['cache.store']));
exit($kernel->handle(
    new Symfony\Component\Console\Input\ArgvInput(),
    new Symfony\Component\Console\Output\ConsoleOutput()
));
