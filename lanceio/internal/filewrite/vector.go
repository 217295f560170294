package filewrite

import (
	"unsafe"

	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/lanceio/internal/filewrite/page"
)

// arena provides and counts the memory of all columns.
type arena struct {
	mem memory.Allocator
	// held is the memory taken, and used the part of it that is filled.
	held, used int
	buffers    map[*memory.Buffer]struct{}
}

func (a *arena) allocate(size int) *memory.Buffer {
	if a.buffers == nil {
		a.buffers = map[*memory.Buffer]struct{}{}
	}
	buffer := arrowx.NewDirtyBuffer(a.mem, size)
	a.buffers[buffer] = struct{}{}
	a.held += buffer.Cap()
	return buffer
}

func (a *arena) release(buffer *memory.Buffer) {
	if buffer != nil {
		delete(a.buffers, buffer)
		a.held -= buffer.Cap()
		buffer.Release()
	}
}

func (a *arena) releaseAll() {
	for buffer := range a.buffers {
		a.release(buffer)
	}
	a.used = 0
}

// vector is a growing slice in an arena's memory.
type vector[T page.Number] struct {
	arena  *arena
	buffer *memory.Buffer
	items  []T
}

func (v *vector[T]) itemSize() int { return int(unsafe.Sizeof(T(0))) }
func (v *vector[T]) size() int     { return len(v.items) * v.itemSize() }
func (v *vector[T]) held() int     { return cap(v.items) * v.itemSize() }

// extend adds n items of arbitrary contents and returns them.
func (v *vector[T]) extend(n int) []T {
	old := len(v.items)
	if old+n > cap(v.items) {
		buffer := v.arena.allocate(max(old+n, 2*cap(v.items), 64) * v.itemSize())
		items := page.View[T](buffer.Bytes())
		copy(items, v.items)
		v.arena.release(v.buffer)
		v.buffer, v.items = buffer, items
	}
	v.arena.used += n * v.itemSize()
	v.items = v.items[:old+n]
	return v.items[old:]
}

// fill adds n copies of an item.
func (v *vector[T]) fill(n int, item T) {
	added := v.extend(n)
	if item == 0 || n == 0 {
		clear(added)
		return
	}
	added[0] = item
	for done := 1; done < n; done *= 2 {
		copy(added[done:], added[:done])
	}
}

// fillTo adds copies of an item until there are n items.
func (v *vector[T]) fillTo(n int, item T) { v.fill(n-len(v.items), item) }

func (v *vector[T]) release() {
	v.arena.used -= v.size()
	v.arena.release(v.buffer)
	v.buffer, v.items = nil, nil
}
