# Works on orders with the extensions json, zlib and digest.
require 'digest'
require 'json'
require 'zlib'

by_item = JSON.parse(File.read(ARGV[0])).group_by { |order| order['item'] }
puts by_item.size, Digest::SHA1.hexdigest(Zlib.inflate(Zlib.deflate(JSON.generate(by_item), 1)))
