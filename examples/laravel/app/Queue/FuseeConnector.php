<?php

namespace App\Queue;

use Illuminate\Queue\Connectors\ConnectorInterface;

class FuseeConnector implements ConnectorInterface
{
    public function connect(array $config)
    {
        return new FuseeQueue(app('db')->connection($config['connection'] ?? null));
    }
}
