package page

import (
	"unsafe"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
)

// Number is an element of a buffer.
type Number interface {
	uint8 | uint16 | uint32 | uint64 | int32 | int64 | int
}

// View reads bytes as numbers without copying. Like Arrow, it assumes a little-endian machine.
func View[T Number](data []byte) []T {
	size := int(unsafe.Sizeof(T(0)))
	if len(data) < size {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), len(data)/size)
}

// Bytes is the inverse of [View].
func Bytes[T Number](numbers []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(numbers))), len(numbers)*int(unsafe.Sizeof(T(0))))
}

// scratch returns n numbers with arbitrary contents, which last until the current page is written.
func scratch[T Number](e *Encoder, n int) []T {
	buffer := arrowx.NewDirtyBuffer(e.mem, n*int(unsafe.Sizeof(T(0))))
	e.borrowed = append(e.borrowed, buffer)
	return View[T](buffer.Bytes())
}

func (e *Encoder) releaseScratch() {
	for _, buffer := range e.borrowed {
		buffer.Release()
	}
	clear(e.borrowed)
	e.borrowed = e.borrowed[:0]
}
