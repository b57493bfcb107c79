<?php
/**
 * Fusee for PHP: serve jobs, reply, and enqueue. It needs PHP 8 and nothing else.
 *
 * `fusee php > fusee.php` writes this file. Copy it into your project.
 */

declare(strict_types=1);

namespace Fusee;

/** Fails the job for good, whatever retries it has left. */
class Abort extends \RuntimeException
{
}

/** Runs the job again later, as after '5m', 300 or a DateTime. It uses no retry. */
class Snooze extends \RuntimeException
{
    public function __construct(public string|int|float|\DateTimeInterface $until)
    {
        parent::__construct('the job was put off');
    }
}

/** Fails the attempt and uses a retry, which waits for this long. */
class Retry extends \RuntimeException
{
    public function __construct(
        string $message,
        public string|int|float|\DateTimeInterface $after,
        ?\Throwable $previous = null
    ) {
        parent::__construct($message, 0, $previous);
    }
}

/** The job in hand. */
final class Job
{
    public bool $isIdle = false;

    public function __construct(
        public int $id,
        public int $attempt,
        public array $args,
        public array $meta = []
    ) {
    }

    /** A heartbeat that says how far the job has got. */
    public function progress(int|float $done, int|float|null $total = null): void
    {
        reply(['progress' => [$done, $total]]);
    }

    /** A heartbeat with a few words. */
    public function note(string $text): void
    {
        reply(['note' => as_utf8($text)]);
    }

    /** Asks for a further job. It is stored together with this job's success, or not at all. */
    public function enqueue(string $task, array $args = [], array $options = []): void
    {
        $job = ['task' => $task, 'args' => $args ?: null, 'options' => with_times($options)];
        reply(['enqueue' => $job]);
    }

    /** Says that a loop found nothing to do, so that it rests before it runs again. */
    public function idle(): void
    {
        $this->isIdle = true;
    }
}

/**
 * Calls `$handler($args, $job)` for each job. What it returns is the job's result, and what it
 * throws fails the job.
 *
 * A resident command gets jobs until Fusee asks it to exit. Any other gets one, and so does a
 * script that you start by hand with JSON on its standard input.
 */
function serve(callable $handler): void
{
    if (getenv('FUSEE_REPLY') === false || getenv('FUSEE_JOB_ID') !== false) {
        $args = from_json(trim(stream_get_contents(STDIN)) ?: '{}');
        $meta = from_json(getenv('FUSEE_META') ?: '{}');
        $attempt = (int) getenv('FUSEE_ATTEMPT') ?: 1;
        run($handler, new Job((int) getenv('FUSEE_JOB_ID'), $attempt, $args, $meta));
        return;
    }
    for ($line = ''; !feof(STDIN);) {
        $line .= fgets(STDIN); // A signal can cut a read short.
        if (str_ends_with($line, "\n")) {
            $given = from_json($line);
            $line = '';
            clearstatcache(); // Or this job would see files as an earlier one did.
            $job = new Job($given['id'], $given['attempt'], $given['args'], $given['meta'] ?? []);
            run($handler, $job);
        }
    }
}

/** Sends one reply, such as ['snooze' => '5m']. A script that does not use `serve` may call it. */
function reply(array $reply): void
{
    $token = getenv('FUSEE_REPLY') ?: 'reply:';
    // Unlike echo, this cannot end up in an output buffer.
    fwrite(STDOUT, $token . ' ' . to_json($reply) . "\n");
}

/** Prints what a poll has found. Each row, an array with names as its keys, becomes one job. */
function rows(iterable $rows): void
{
    foreach ($rows as $row) {
        fwrite(STDOUT, to_json((object) $row) . "\n");
    }
}

/**
 * Adds a job through your own connection to Fusee's database, and returns its id.
 *
 * Inside a transaction, the job exists only if that commits. The options are those of
 * `fusee enqueue`, such as ['delay' => '10m', 'unique' => "invoice:$order"].
 */
function enqueue(
    \PDO $db,
    string $task,
    array $args = [],
    array $options = [],
    string $app = 'default'
): int {
    $argsJson = $args ? to_json($args) : '{}';
    if (($size = strlen($argsJson)) > 1_000_000) {
        throw new \LengthException(
            "The arguments of $task take $size bytes, and the limit is 1,000,000. "
            . 'Store the data elsewhere and pass its id or path.'
        );
    }
    // In its other modes, PDO would lose the job without a word.
    $errorMode = $db->getAttribute(\PDO::ATTR_ERRMODE);
    $db->setAttribute(\PDO::ATTR_ERRMODE, \PDO::ERRMODE_EXCEPTION);
    try {
        $db->prepare('INSERT INTO fusee_job (app, task, args, options) VALUES (?, ?, ?, ?)')
            ->execute([$app, $task, $argsJson, $options ? to_json(with_times($options)) : null]);
        return (int) $db->lastInsertId();
    } finally {
        $db->setAttribute(\PDO::ATTR_ERRMODE, $errorMode);
    }
}

// The rest is internal.

function run(callable $handler, Job $job): void
{
    $buffers = ob_get_level();
    try {
        $ending = ['result' => $handler($job->args, $job), 'idle' => $job->isIdle];
    } catch (Snooze $snooze) {
        $ending = with_times(['snooze' => $snooze->until]);
    } catch (Abort $abort) {
        $ending = ['abort' => describe($abort)];
    } catch (Retry $retry) {
        $ending = with_times(['error' => describe($retry), 'retry_after' => $retry->after]);
    } catch (\Throwable $error) {
        $ending = ['error' => describe($error)];
    }
    // A buffer that the job left open would swallow its output, and that of all later jobs.
    while (ob_get_level() > $buffers && ob_end_flush());
    try {
        reply(['id' => $job->id] + $ending);
    } catch (\JsonException $error) { // The work is done, and must not be done again.
        echo "fusee: the result was dropped, since it is not JSON: {$error->getMessage()}\n";
        reply(['id' => $job->id, 'result' => null, 'idle' => $job->isIdle]);
    }
}

/** Its first line is the one that listings and alerts show. */
function describe(\Throwable $error): string
{
    $isOurs = $error instanceof Abort || $error instanceof Retry;
    $text = ($isOurs ? '' : get_class($error) . ': ') . substr($error->getMessage(), 0, 10_000);
    for ($cause = $error; $cause; $cause = $cause->getPrevious()) {
        if ($cause !== $error) {
            $text .= "\nCaused by " . get_class($cause) . ": {$cause->getMessage()}";
        }
        $text .= "\nin {$cause->getFile()}:{$cause->getLine()}\n{$cause->getTraceAsString()}";
    }
    return as_utf8(substr($text, 0, 20_000));
}

function as_utf8(string $text): string
{
    return json_decode(json_encode($text, JSON_INVALID_UTF8_SUBSTITUTE));
}

function with_times(array $values): array
{
    $spell = fn ($value) => $value instanceof \DateTimeInterface ? $value->format(DATE_ATOM) : $value;
    return array_map($spell, $values);
}

/** It is plain ASCII, so the character set of a connection cannot harm it. */
function to_json(mixed $value): string
{
    $flags = JSON_THROW_ON_ERROR | JSON_PRESERVE_ZERO_FRACTION | JSON_UNESCAPED_SLASHES;
    return json_encode($value, $flags);
}

function from_json(string $text): array
{
    return json_decode($text, true, 512, JSON_THROW_ON_ERROR | JSON_BIGINT_AS_STRING);
}
