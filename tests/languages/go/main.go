// A stage in stock Go, written from wit/plugin.wit with no SDK and no generated bindings. It emits
// each value in upper case, and fails an empty one.
//
// The structs have the layout that the component model's canonical ABI gives the WIT's types.
package main

import (
	"bytes"
	"structs"
	"unsafe"
)

// A string or a list. Go's own pointers take eight bytes, and the ABI's take four.
type list[T any] struct {
	_       structs.HostLayout
	address uint32
	length  uint32
}

type span struct{ start, length uint32 }

type optionalSpan struct {
	isSome bool
	span   span
}

type message struct {
	idHigh, idLow                 uint64
	time                          int64
	key, label, value, properties span
}

type output struct {
	parent            uint32
	name              span
	key, label        optionalSpan
	value, properties span
}

type failure struct {
	index    uint32
	kind     uint8
	_        [3]byte
	hasDelay bool
	delayMs  uint32
	text     list[byte]
}

const kindFailed = 2

type processed struct {
	data       list[byte]
	outputs    list[output]
	properties list[[2]span]
	failures   list[failure]
}

// The host's and the WASI adapter's allocations. They cannot come from Go's heap: the adapter asks
// before that exists, and the collector reads the clock, which `cabi_realloc` may not do.
var (
	arena      [2 << 20]uint64
	used, kept uint32
)

func init() { kept = used }

//go:wasmexport cabi_realloc
func allocate(_, _, _, size uint32) uint32 {
	pointer := unsafe.Pointer(&arena[used])
	used += (size + 7) / 8
	_ = arena[used]
	return uint32(uintptr(pointer))
}

func borrow[T any](address, length uint32) []T {
	offset := uintptr(address) - uintptr(unsafe.Pointer(&arena))
	return unsafe.Slice((*T)(unsafe.Add(unsafe.Pointer(&arena), offset)), length)
}

// Copies items to where the host can read them.
func lend[T any](items []T) list[T] {
	length := uint32(len(items))
	address := allocate(0, 0, 0, length*uint32(unsafe.Sizeof(*new(T))))
	copy(borrow[T](address, length), items)
	return list[T]{address: address, length: length}
}

// An `ok` with no wishes is all zeros.
//
//go:wasmexport millrace:plugin/stage@1.0.0#start
func start(_, _ uint32) uint32 {
	return lend(make([]uint32, 3)).address
}

//go:wasmexport millrace:plugin/stage@1.0.0#process
func process(dataAddress, dataLength, messagesAddress, count, _, _ uint32) uint32 {
	input := borrow[byte](dataAddress, dataLength)
	var data []byte
	var outputs []output
	var failures []failure
	for index, message := range borrow[message](messagesAddress, count) {
		upper := bytes.ToUpper(input[message.value.start:][:message.value.length])
		if len(upper) == 0 {
			text := lend([]byte("the value is empty"))
			failures = append(failures, failure{index: uint32(index), kind: kindFailed, text: text})
			continue
		}
		value := span{uint32(len(data)), uint32(len(upper))}
		outputs = append(outputs, output{parent: uint32(index), value: value})
		data = append(data, upper...)
	}
	reply := processed{data: lend(data), outputs: lend(outputs), failures: lend(failures)}
	return lend([]processed{reply}).address
}

// The host calls this once it has read the reply.
//
//go:wasmexport cabi_post_millrace:plugin/stage@1.0.0#process
func release(_ uint32) {
	used = kept
}

func main() {}
