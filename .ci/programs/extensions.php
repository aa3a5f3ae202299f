<?php
// Works on a table of orders with the extensions dom, mbstring and sqlite3. Debian's PHP loads
// them with RTLD_DEEPBIND.
$database = new SQLite3(':memory:');
$database->exec('CREATE TABLE orders (item, note)');
$insert = $database->prepare('INSERT INTO orders VALUES (?, ?)');
$document = new DOMDocument();
$root = $document->appendChild($document->createElement('orders'));
foreach (file($argv[1], FILE_IGNORE_NEW_LINES) as $line) {
    [, $item, $price, $note] = explode(',', $line);
    $insert->bindValue(1, $item);
    $insert->bindValue(2, mb_ereg_replace('[aeiou]', 'é', mb_convert_case($note, MB_CASE_TITLE)));
    $insert->execute();
    $root->appendChild($document->createElement('order', $note))->setAttribute('price', $price);
}
echo $database->querySingle('SELECT max(note) FROM orders'), "\n";
echo count(simplexml_load_string($document->saveXML())->xpath('//order[@price > 500]')), "\n";
