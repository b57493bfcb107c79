<?php
// The same work as Mark.php, with no framework.

require __DIR__ . '/fusee.php';

Fusee\serve(function (array $job) {
    $now = microtime(true);
    file_put_contents('runs', pack('qdd', $job['id'], $now, $now), FILE_APPEND);
});
