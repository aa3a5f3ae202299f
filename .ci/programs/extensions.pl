# Works on orders with the XS modules JSON::XS, Storable, List::Util and Digest::SHA.
use strict;
use warnings;
use Digest::SHA 'sha1_hex';
use JSON::XS;
use List::Util 'sum';
use Storable 'dclone';

my $json = JSON::XS->new->canonical;
my $orders = dclone $json->decode(do { local $/; <STDIN> });
print sum(map { $_->{price} } @$orders), ' ', sha1_hex($json->encode($orders)), "\n";
