// Each line that is marked `holds` keeps 16 MiB of C's heap.
package main

// #include <stdlib.h>
// #include <string.h>
// void *volatile sink;
// static void reserve(size_t size) { sink = malloc(size); }
import "C"
import "strings"

const size = 1 << 20

func sign(text string) int {
	return int(C.strlen(C.CString(text))) // holds main.sign
}

func upload(data []byte) {
	C.sink = C.CBytes(data)
}

type Store struct{}

func (*Store) grow() {
	C.sink = C.calloc(1, size) // holds main.(*Store).grow
}

func reset() {
	C.sink = C.calloc(1, size) // holds main.reset
}

func work(done chan bool) {
	C.sink = C.calloc(1, size) // holds main.work
	C.reserve(size)
	done <- true
}

func main() {
	text, done := strings.Repeat("x", size-1), make(chan bool)
	for round := 0; round < 16; round++ {
		sign(text)
		upload([]byte(text))
		new(Store).grow()
		reset()
		go work(done)
		<-done
	}
}
