// The workloads of workers/common/src/stacks.rs that the sample benchmark needs, on Go's own
// allocator. SAMPLE_BYTES sets runtime.MemProfileRate.
//
// Go frees in its collector, whose work on other threads is not timed. That is in Go's favour.
package main

import (
	"bufio"
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	levels        = 27
	cycle         = 256
	sweepBytes    = 64 << 20
	steadySize    = 896
	steadyObjects = (16 << 20) / steadySize
	batch         = 64
	batchReads    = 256 << 10
	// In a path, this bit makes the last level replace a batch.
	replace = 1 << (2 * levels)
)

type block = *[64]byte

// step calls itself from one of four places, so each path is another stack.
//
//go:noinline
func step(level int, path uint64) block {
	if level == levels {
		if path != 0 {
			replaceBatch()
			return nil
		}
		return new([64]byte)
	}
	switch path % 4 {
	case 0:
		return step(level+1, path/4)
	case 1:
		return step(level+1, path>>2)
	case 2:
		return step(level+1, (path-2)/4)
	default:
		return step(level+1, (path-3)/4)
	}
}

func descend(number, flag uint64) block {
	return step(0, number*0x9e3779b97f4a7c15%replace|flag)
}

func timed(work func()) uint64 {
	start := time.Now()
	work()
	return uint64(time.Since(start))
}

var (
	mapOther sync.Once
	other    []uint64
	sink     uint64
)

func otherMemory() []uint64 {
	mapOther.Do(func() {
		other = make([]uint64, sweepBytes/8)
		for i := range other {
			other[i] = 1
		}
	})
	return other
}

func readLines(words []uint64) {
	sum := uint64(0)
	for i := 0; i < len(words); i += 8 {
		sum += words[i]
	}
	atomic.StoreUint64(&sink, sum)
}

// sample returns the mean of the threads' times for count allocations.
func sample(threads uint64, cold bool, count uint64) uint64 {
	var total uint64
	var ready, done sync.WaitGroup
	ready.Add(int(threads))
	done.Add(int(threads))
	allocate := func(from, to uint64) uint64 {
		return timed(func() {
			for i := from; i < to; i++ {
				descend(i%cycle, 0)
			}
		})
	}
	for t := uint64(0); t < threads; t++ {
		go func() {
			defer done.Done()
			runtime.LockOSThread()
			allocate(0, cycle)
			ready.Done()
			ready.Wait()
			if !cold {
				atomic.AddUint64(&total, allocate(0, count))
				return
			}
			for i := uint64(0); i < count; i++ {
				readLines(otherMemory())
				atomic.AddUint64(&total, allocate(i, i+1))
			}
		}()
	}
	done.Wait()
	return total / threads
}

var (
	objects [steadyObjects]*[steadySize]byte
	batches int
	nanos   uint64
)

func replaceBatch() {
	nanos += timed(func() {
		for i := batches * batch; i < (batches+1)*batch; i++ {
			objects[i%steadyObjects] = new([steadySize]byte)
		}
	})
	batches++
}

func steady(intervals uint64) uint64 {
	nanos = 0
	for i := 0; i < int(intervals)*(512<<10)/(steadySize*batch); i++ {
		at := i * batchReads % sweepBytes / 8
		readLines(otherMemory()[at : at+batchReads/8])
		descend(uint64(batches%cycle), replace)
	}
	return nanos
}

var (
	kept [][]block
	next uint64 = cycle
)

// keep keeps count blocks, from a few stacks or each from a new one.
func keep(count uint64, newStacks bool) uint64 {
	blocks := make([]block, count)
	kept = append(kept, blocks)
	return timed(func() {
		for i := range blocks {
			number := uint64(i % cycle)
			if newStacks {
				number = next
				next++
			}
			blocks[i] = descend(number, 0)
			blocks[i][0] = 1
		}
	})
}

func rss() uint64 {
	debug.FreeOSMemory()
	text, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		log.Fatal(err)
	}
	return number(strings.Fields(string(text))[1]) * uint64(os.Getpagesize())
}

func number(word string) uint64 {
	value, err := strconv.ParseUint(word, 10, 64)
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func answer(words []string) uint64 {
	switch words[0] {
	case "sample":
		return sample(number(words[1]), words[2] == "1", number(words[3]))
	case "steady":
		return steady(number(words[1]))
	case "keep", "fill":
		return keep(number(words[1]), words[0] == "fill")
	case "rss", "peak-rss":
		return rss()
	}
	log.Fatalf("this worker has no command %q", words[0])
	return 0
}

func main() {
	runtime.MemProfileRate = int(number(os.Getenv("SAMPLE_BYTES")))
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println("=", answer(strings.Fields(lines.Text())))
	}
}
