<?php
// The least Laravel application that has a queue. A real project has its own.

use Illuminate\Contracts\Console\Kernel;
use Illuminate\Contracts\Debug\ExceptionHandler;
use Illuminate\Foundation\Application;
use Illuminate\Foundation\Bootstrap;

$app = new Application(dirname(__DIR__));
$app['env'] = 'production';
$app->instance('config', new Illuminate\Config\Repository([
    'cache' => ['default' => 'array', 'stores' => ['array' => ['driver' => 'array']]],
    'logging' => ['default' => 'errorlog', 'channels' => ['errorlog' => ['driver' => 'errorlog']]],
    'database' => [
        'default' => 'shop',
        'connections' => ['shop' => ['driver' => 'sqlite', 'database' => $app->basePath('shop.db')]],
    ],
    'queue' => ['default' => 'fusee', 'connections' => ['fusee' => ['driver' => 'fusee']]],
]));
$app->singleton(ExceptionHandler::class, Illuminate\Foundation\Exceptions\Handler::class);
$app->singleton(Kernel::class, fn () => new class ($app, $app['events']) extends Illuminate\Foundation\Console\Kernel {
    protected $bootstrappers = [Bootstrap\BootProviders::class];
});
Illuminate\Support\Facades\Facade::setFacadeApplication($app);
foreach (['Filesystem', 'Cache', 'Database', 'Bus', 'Pipeline', 'Queue'] as $part) {
    $app->register("Illuminate\\$part\\{$part}ServiceProvider");
}

// In a real project this line goes into AppServiceProvider::boot().
$app['queue']->addConnector('fusee', fn () => new App\Queue\FuseeConnector());

return $app;
