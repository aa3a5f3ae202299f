<?php
// Holds 400 MiB in PHP's heap, for two seconds.
ini_set('memory_limit', '-1');
for ($held = []; count($held) < 4096;) $held[] = str_repeat('x', 102400);
sleep(2);
