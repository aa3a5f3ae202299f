# Makes an index of the lines that each word starts.
set index {}
while {[gets stdin line] >= 0} {
    dict lappend index [lindex $line 0] [string toupper $line]
}
puts "[dict size $index] [zlib crc32 [lsort -stride 2 $index]]"
