// Writes one heap profile as text to PREFIX.txt, and as pprof to PREFIX.pb.gz.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
)

var kept [][]byte

//go:noinline
func keepBlocks() {
	for i := 0; i < 4096; i++ {
		kept = append(kept, make([]byte, 16<<10))
	}
}

func main() {
	keepBlocks()
	runtime.GC()
	for debug, extension := range []string{".pb.gz", ".txt"} {
		file, err := os.Create(os.Args[1] + extension)
		if err != nil {
			panic(err)
		}
		if err := pprof.Lookup("heap").WriteTo(file, debug); err != nil {
			panic(err)
		}
	}
}
