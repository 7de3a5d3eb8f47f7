<?php

namespace Loomwork;

/**
 * Adds --log-junit to PHPUnit's arguments, and converts that log to the events that
 * graders/results/events.py describes. It calls no PHPUnit class: the extension API differs between versions.
 */
final class PhpunitRun
{
    private const INFORMATIONAL_OPTION = '/^(-h$|--(help|(atleast-|check-)?version|list-|warm-|[a-z-]+-configuration))/';
    private const CONFIGURATION_NAMES = ['phpunit.xml', 'phpunit.dist.xml', 'phpunit.xml.dist'];
    private const FATAL_ERRORS = E_ERROR | E_PARSE | E_COMPILE_ERROR;

    private $eventPath;
    private $junitPath;
    private $processId;
    private $userJunitPath;
    private $temporaryConfigurationPath;

    public static function start(): void
    {
        $arguments = array_slice($_SERVER['argv'], 1);
        if (preg_grep(self::INFORMATIONAL_OPTION, array_diff($arguments, ['--no-configuration']))) {
            return;
        }
        $run = new self();
        $_SERVER['argv'] = array_merge([$_SERVER['argv'][0]], $run->rewriteArguments($arguments));
        $_SERVER['argc'] = count($_SERVER['argv']);
        register_shutdown_function([$run, 'finish']);
    }

    private function __construct()
    {
        $this->processId = getmypid();
        $this->eventPath = getenv('LOOMWORK_REPORT_DIR') . "/$this->processId-" . uniqid() . '.events';
        $this->junitPath = "$this->eventPath.xml";
        $this->writeEvent('start', 'phpunit');
        self::unhookEnvironment();
    }

    public function finish(): void
    {
        if (getmypid() !== $this->processId) { // a child of pcntl_fork()
            return;
        }
        $error = error_get_last();
        if ($this->temporaryConfigurationPath) {
            unlink($this->temporaryConfigurationPath);
        }
        clearstatcache();
        // PHPUnit writes the log only after the last test.
        $log = is_file($this->junitPath) ? self::parseXml(file_get_contents($this->junitPath)) : null;
        if ($log) {
            foreach ($log->query('//testcase') as $testCase) {
                $this->writeResult($log, $testCase);
            }
            $this->copyLogToUserPath();
            $this->writeEvent('end');
        } elseif ($error && $error['type'] & self::FATAL_ERRORS) {
            // For an uncaught exception, the first path in the message is the origin of the root cause.
            $path = preg_match('~ in (/.+?):\d+$~m', $error['message'], $match) ? $match[1] : $error['file'];
            $this->writeEvent('load_error', $path, '{file}');
            if (!is_file($this->junitPath)) { // no test has started
                $this->writeEvent('end');
            }
        }
    }

    private function rewriteArguments(array $arguments): array
    {
        $arguments = array_values(preg_grep('/^--stop-on-/', $arguments, PREG_GREP_INVERT));
        $junitOption = self::extractOption($arguments, '--log-junit');
        $this->userJunitPath = $junitOption === null ? null : self::resolvePath($junitOption, getcwd());
        $configuration = self::extractOption($arguments, '--configuration') ?? self::extractOption($arguments, '-c');
        $path = in_array('--no-configuration', $arguments, true) ? null : self::findConfiguration($configuration ?? '.');
        if ($path) {
            $configuration = $this->prepareConfiguration($path) ?? $configuration;
        }
        $configurationOptions = $configuration === null ? [] : ['--configuration', $configuration];
        return array_merge(['--log-junit', $this->junitPath], $configurationOptions, $arguments);
    }

    /** Returns the path of a copy of the file at $path without stopOn* attributes, or null if none is enabled. */
    private function prepareConfiguration(string $path): ?string
    {
        $source = file_get_contents($path);
        $document = self::parseXml($source);
        $junitPath = $document
            ? $document->evaluate('string(//logging/junit/@outputFile | //logging/log[@type="junit"]/@target)')
            : '';
        if ($junitPath !== '' && $this->userJunitPath === null) {
            $this->userJunitPath = self::resolvePath($junitPath, dirname($path));
        }
        $source = preg_replace('/\bstopOn\w+\s*=\s*(["\'])(true|[1-9]\d*)\1/', '', $source, -1, $removedCount);
        if (!$removedCount) {
            return null;
        }
        // No option overrides these attributes, and relative paths resolve against the file's directory.
        $this->temporaryConfigurationPath = dirname($path) . "/.loomwork-$this->processId.xml";
        file_put_contents($this->temporaryConfigurationPath, $source);
        return $this->temporaryConfigurationPath;
    }

    private function writeResult(\DOMXPath $log, \DOMElement $testCase): void
    {
        // The file of an inherited test method is the base class's, so prefer the suite's.
        $path = $log->evaluate('string(ancestor::testsuite[@file][1]/@file)', $testCase) ?: $testCase->getAttribute('file');
        $class = $testCase->getAttribute('class');
        $name = ($class === '' ? '' : "$class::") . $testCase->getAttribute('name');
        // PHPUnit 9 logs a risky test as an error, although it does not fail the run.
        if ($log->evaluate('boolean(failure | error[not(contains(@type, "RiskyTest"))])', $testCase)) {
            $kind = 'failed';
        } else {
            $kind = $log->evaluate('boolean(skipped | warning[../@assertions = 0])', $testCase) ? 'skipped' : 'passed';
        }
        // PHPUnit 9 substitutes a synthetic test for one whose data provider throws or skips.
        if ($class === '' && substr($name, -5) !== '.phpt') {
            $name = $testCase->parentNode->getAttribute('name');
            $kind = $kind === 'failed' ? 'load_error' : 'skipped';
        }
        $this->writeEvent($kind, $path ?: null, $name);
    }

    private function copyLogToUserPath(): void
    {
        if ($this->userJunitPath === null) {
            return;
        }
        $directory = dirname($this->userJunitPath);
        if ($directory[0] === '/' && !is_dir($directory)) { // not for a stream such as php://stdout
            mkdir($directory, 0777, true);
        }
        file_put_contents($this->userJunitPath, file_get_contents($this->junitPath));
        $this->writeEvent('wrote', $this->userJunitPath);
    }

    private function writeEvent(?string ...$fields): void
    {
        file_put_contents($this->eventPath, json_encode($fields, JSON_PARTIAL_OUTPUT_ON_ERROR) . "\n", FILE_APPEND);
    }

    /** Removes the option $name from $arguments, and returns its value. */
    private static function extractOption(array &$arguments, string $name): ?string
    {
        $prefix = strlen($name) > 2 ? "$name=" : $name;
        foreach ($arguments as $index => $argument) {
            if ($argument === $name && isset($arguments[$index + 1])) {
                return array_splice($arguments, $index, 2)[1];
            }
            if ($argument !== $name && strpos($argument, $prefix) === 0) {
                return substr(array_splice($arguments, $index, 1)[0], strlen($prefix));
            }
        }
        return null;
    }

    private static function findConfiguration(string $location): ?string
    {
        foreach (array_merge([''], self::CONFIGURATION_NAMES) as $name) {
            $path = rtrim("$location/$name", '/');
            if (is_file($path)) {
                return realpath($path);
            }
        }
        return null;
    }

    private static function resolvePath(string $path, string $baseDirectory): string
    {
        return preg_match('~^(/|\w+://)~', $path) ? $path : "$baseDirectory/$path";
    }

    private static function parseXml(string $source): ?\DOMXPath
    {
        $document = class_exists(\DOMDocument::class) && $source !== '' ? new \DOMDocument() : null;
        return $document && @$document->loadXML($source, LIBXML_PARSEHUGE) ? new \DOMXPath($document) : null;
    }

    /** Restores the user's values, so that runners started by tests are not hooked. */
    private static function unhookEnvironment(): void
    {
        $additions = json_decode(getenv('LOOMWORK_REPORT_ADDED'), true);
        foreach (getenv() as $key => $value) {
            $keyAdditions = strpos($key, 'LOOMWORK_REPORT_') === 0 ? [$value] : $additions[$key] ?? null;
            if ($keyAdditions === null) {
                continue;
            }
            $value = str_replace($keyAdditions, '', $value);
            putenv($value === '' ? $key : "$key=$value");
            if ($value === '') {
                unset($_SERVER[$key], $_ENV[$key]);
            } else {
                $_SERVER[$key] = $value;
                $_ENV = array_replace($_ENV, array_intersect_key([$key => $value], $_ENV));
            }
        }
    }
}
