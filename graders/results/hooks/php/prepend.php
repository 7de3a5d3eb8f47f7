<?php
// Runs before each PHP script of a verify command, so it defines no globals and uses only PHP 7.1 syntax.

if (
    preg_match('/^phpunit(-[\d.]+)?(\.phar)?$/', basename($_SERVER['argv'][0] ?? ''))
    && is_dir((string) getenv('LOOMWORK_REPORT_DIR'))
    && !getenv('PYTEST_CURRENT_TEST')
) {
    require_once __DIR__ . '/PhpunitRun.php';
    \Loomwork\PhpunitRun::start();
}

// loomwork.ini overrides the user's auto_prepend_file, which must still run, in the global scope.
$_loomworkPrependFile = (static function (): string {
    $prependFile = '';
    foreach (array_merge([php_ini_loaded_file()], explode(",\n", (string) php_ini_scanned_files())) as $iniFile) {
        $iniFile = trim((string) $iniFile);
        if ($iniFile !== '' && basename($iniFile) !== 'loomwork.ini') {
            $prependFile = @parse_ini_file($iniFile)['auto_prepend_file'] ?? $prependFile;
        }
    }
    return $prependFile;
})();
if ($_loomworkPrependFile !== '') {
    require_once $_loomworkPrependFile;
}
unset($_loomworkPrependFile);
