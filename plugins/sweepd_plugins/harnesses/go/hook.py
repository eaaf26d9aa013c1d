"""The change to Go's `testing` package that lets sweepd step through a program's benchmarks.

It is applied with `go test -overlay`, so neither the toolchain nor the project is written to. A
process then pays for `TestMain`, and for the setup around `b.Run`, once for all its slices.
"""

from __future__ import annotations

import re

# Each edit keeps the lines' numbers, so that stack traces stay true.
EDITS = (
    (r"if sub\.run1\(\) \{", "if sweepdVisit(sub) {"),
    # A collection before each slice would leave no slice with any garbage to collect.
    (r"\truntime\.GC\(\)", "\tif !sweepd.slicing { runtime.GC() }"),
    (r"\tb\.start = ", "\tsweepdTimerStarts(); b.start = "),
    (r"(\tb\.duration \+= .*)", r"\1; sweepdTimerStops()"),
    (r"\tb\.duration = 0", "\tb.duration = 0; sweepd.used = sweepdUsage{}"),
)

SOURCE = r"""package testing

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"syscall"
	"unsafe"
)

// sweepdUsage holds the process's CPU time and a thread's wait for a CPU, in nanoseconds.
type sweepdUsage struct {
	cpu, waited int64
	thread      int
	waitUnknown bool
}

var sweepd struct {
	orders        *bufio.Reader
	replies       *os.File
	slicing       bool
	stage         string
	leaveStage    func()
	started, used sweepdUsage
	buffer        [128]byte
}

var sweepdSchedstat = []byte("/proc/thread-self/schedstat\x00")

func init() {
	var orders, replies int
	if _, err := fmt.Sscan(os.Getenv("SWEEPD_GO_PIPES"), &orders, &replies); err != nil {
		return
	}
	os.Unsetenv("SWEEPD_GO_PIPES")
	syscall.CloseOnExec(orders)
	syscall.CloseOnExec(replies)
	sweepd.orders = bufio.NewReader(sweepdOrders{os.NewFile(uintptr(orders), "orders")})
	sweepd.replies = os.NewFile(uintptr(replies), "replies")
}

type sweepdOrders struct{ file *os.File }

// Read keeps the runtime's only processor while pinned. A collection then goes on in the next
// slice, where it is timed, and the runtime's monitor is not woken to poll during each slice.
func (orders sweepdOrders) Read(into []byte) (int, error) {
	for sweepd.stage == "pinned" {
		size, _, errno := syscall.RawSyscall(syscall.SYS_READ, orders.file.Fd(),
			uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)))
		if errno == 0 && size > 0 {
			return int(size), nil
		} else if errno != syscall.EINTR {
			return 0, io.EOF
		}
	}
	return orders.file.Read(into)
}

// sweepdEnter keeps the collector's threads from passing for a benchmark's own in a probe, and
// from spinning against the benchmark on one core.
func sweepdEnter(stage string) {
	if stage == sweepd.stage {
		return
	}
	if sweepd.leaveStage != nil {
		sweepd.leaveStage()
	}
	sweepd.stage, sweepd.leaveStage = stage, nil
	if stage == "probe" {
		// One long iteration could otherwise fill the host's memory with garbage.
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		percent, limit := debug.SetGCPercent(-1), debug.SetMemoryLimit(-1)
		if ceiling := int64(memory.Sys) + 1<<30; ceiling < limit {
			debug.SetMemoryLimit(ceiling)
		}
		sweepd.leaveStage = func() {
			debug.SetGCPercent(percent)
			debug.SetMemoryLimit(limit)
			runtime.GC()
		}
	} else if stage == "pinned" {
		processors := runtime.GOMAXPROCS(1)
		sweepd.leaveStage = func() { runtime.GOMAXPROCS(processors) }
	}
}

// sweepdAsk sends a line and returns the number in the answer, or 0 once sweepd has hung up.
func sweepdAsk(line string) (n int) {
	fmt.Fprintln(sweepd.replies, line)
	stage := "free"
	fmt.Fscanln(sweepd.orders, &n, &stage)
	sweepdEnter(stage)
	return n
}

// sweepdVisit runs a benchmark as sweepd orders. It reports whether Go is still to measure it.
func sweepdVisit(b *B) bool {
	root := &b.common
	for root.parent != nil {
		root = root.parent
	}
	if sweepd.orders == nil || root.name != "Main" { // testing.Benchmark has a root of its own
		return b.run1()
	}
	switch sweepdAsk("at " + b.name) {
	case 0:
		return false
	case 1:
		sweepdCall(func() { b.runN(1) })
	default:
		sweepdCall(func() { sweepdServe(b) })
		sweepd.slicing = false
	}
	outcome := "ended"
	if b.failed {
		outcome = "failed"
	} else if b.skipped {
		outcome = "skipped"
	}
	fmt.Fprintf(sweepd.replies, "%s %s %x\n", outcome, b.name, b.output)
	return false
}

// sweepdCall gives a function its own goroutine, which Fatal and Skip end.
func sweepdCall(function func()) {
	done := make(chan bool)
	go func() {
		defer func() {
			// Left to itself, a panic would let the walk go on, and the next benchmark be blamed.
			if problem := recover(); problem != nil {
				fmt.Fprintf(os.Stderr, "panic: %v\n\n%s", problem, debug.Stack())
				os.Exit(2)
			}
			close(done)
		}()
		function()
	}()
	<-done
}

func sweepdServe(b *B) {
	runtime.GC()
	sweepd.slicing = true
	for n := sweepdAsk("ready " + b.name); n > 0; {
		b.output = b.output[:0]
		b.benchTime.n = n // b.Loop counts to this
		b.runN(n)
		if b.failed {
			return
		}
		used := sweepd.used
		if used.waitUnknown {
			used.waited = -1
		}
		line := fmt.Sprintln("slice", b.N, int64(b.duration), used.cpu, used.waited,
			b.netAllocs, b.netBytes)
		line = line[:len(line)-1]
		for unit, value := range b.extra {
			line += fmt.Sprintf(" %s %g", unit, value)
		}
		n = sweepdAsk(line)
	}
}

// sweepdNow must not allocate, because the benchmark's allocations are being counted.
func sweepdNow() (now sweepdUsage) {
	const processClock = 2
	var cpu syscall.Timespec
	syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, processClock, uintptr(unsafe.Pointer(&cpu)), 0)
	now.cpu, now.thread = cpu.Nano(), syscall.Gettid()
	path, buffer := unsafe.Pointer(&sweepdSchedstat[0]), unsafe.Pointer(&sweepd.buffer)
	file, _, errno := syscall.RawSyscall(syscall.SYS_OPENAT, 0, uintptr(path), syscall.O_RDONLY)
	if errno != 0 {
		now.waitUnknown = true
		return now
	}
	size, _, _ := syscall.RawSyscall(syscall.SYS_READ, file, uintptr(buffer), 128)
	syscall.RawSyscall(syscall.SYS_CLOSE, file, 0, 0)
	for i, field := 0, 0; i < int(size); i++ {
		if c := sweepd.buffer[i]; c == ' ' {
			field++
		} else if field == 1 {
			now.waited = now.waited*10 + int64(c-'0')
		}
	}
	return now
}

func sweepdTimerStarts() {
	if sweepd.slicing {
		sweepd.started = sweepdNow()
	}
}

func sweepdTimerStops() {
	if !sweepd.slicing {
		return
	}
	now, started := sweepdNow(), sweepd.started
	sweepd.used.cpu += now.cpu - started.cpu
	sweepd.used.waited += now.waited - started.waited
	if now.waitUnknown || now.thread != started.thread {
		sweepd.used.waitUnknown = true
	}
}
"""


def patched(benchmark_go: str) -> str:
    """Return the text of `testing/benchmark.go` with the calls to `SOURCE` put in."""
    for pattern, replacement in EDITS:
        benchmark_go, count = re.subn(pattern, replacement, benchmark_go)
        if not count:
            raise ValueError(f"testing/benchmark.go has nothing like {pattern}")
    return benchmark_go
