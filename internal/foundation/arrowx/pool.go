package arrowx

import (
	"math/bits"
	"slices"
	"sync"

	"github.com/apache/arrow-go/v18/arrow/memory"
)

const (
	smallestPooled = 1 << 10
	largestPooled  = 128 << 20
	poolRetention  = 256 << 20
	// There are four classes to each doubling, so at most a fifth of a new block is wasted.
	poolClasses = 4 * 28
)

// Pool is the process-wide pooling allocator.
var Pool = NewPool()

// NewPool returns an allocator that reuses freed blocks, keeping at most 256 MiB of them.
// Its memory is zeroed and aligned to 64 bytes. Nothing may point into a buffer after its release,
// including the strings and byte slices that an array's Value method returns.
func NewPool() memory.Allocator { return &pool{} }

type pool struct {
	fresh memory.GoAllocator

	mu       sync.Mutex
	idle     [poolClasses][]idleBlock // oldest first
	retained int
	clock    uint64
}

type idleBlock struct {
	bytes   []byte
	freedAt uint64
}

func sizeClass(size int) (class, capacity int) {
	shift := bits.Len(uint(size-1)) - 3
	steps := (size-1)>>shift + 1
	return shift*4 + steps - 5, steps << shift
}

// take returns a block, and whether it may hold old contents.
func (p *pool) take(size int) (block []byte, dirty bool) {
	if size < smallestPooled || size > largestPooled {
		return p.fresh.Allocate(size), false
	}
	class, capacity := sizeClass(size)
	p.mu.Lock()
	// A block of up to twice the size will do. Otherwise each class would come to hold its own peak demand.
	for c := class; c <= class+4 && c < poolClasses && block == nil; c++ {
		if last := len(p.idle[c]) - 1; last >= 0 {
			block = p.idle[c][last].bytes
			p.remove(c, last)
		}
	}
	p.mu.Unlock()
	if block == nil {
		return p.fresh.Allocate(capacity)[:size], false
	}
	return block[:size], true
}

func (p *pool) remove(class, i int) {
	p.retained -= cap(p.idle[class][i].bytes)
	p.idle[class] = slices.Delete(p.idle[class], i, i+1)
}

func (p *pool) Allocate(size int) []byte {
	block, dirty := p.take(size)
	if dirty {
		clear(block)
	}
	return block
}

func (p *pool) Reallocate(size int, old []byte) []byte {
	if size <= cap(old) {
		block := old[:size]
		clear(block[min(len(old), size):])
		return block
	}
	block, dirty := p.take(size)
	copy(block, old)
	if dirty {
		clear(block[len(old):])
	}
	p.Free(old)
	return block
}

func (p *pool) Free(block []byte) {
	if cap(block) < smallestPooled || cap(block) > largestPooled {
		return
	}
	class, capacity := sizeClass(cap(block))
	if capacity != cap(block) {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.retained+capacity > poolRetention {
		p.dropOldest()
	}
	p.clock++
	p.idle[class] = append(p.idle[class], idleBlock{block, p.clock})
	p.retained += capacity
}

// dropOldest makes room at the cost of the sizes that are no longer asked for.
func (p *pool) dropOldest() {
	oldest := -1
	for class, blocks := range &p.idle {
		if len(blocks) > 0 && (oldest < 0 || blocks[0].freedAt < p.idle[oldest][0].freedAt) {
			oldest = class
		}
	}
	p.remove(oldest, 0)
}

// NewBuffer returns size zeroed bytes.
func NewBuffer(mem memory.Allocator, size int) *memory.Buffer {
	buffer := memory.NewResizableBuffer(OrDefault(mem))
	buffer.ResizeNoShrink(size)
	return buffer
}

// NewDirtyBuffer returns size bytes, every one of which the caller must overwrite. A pool does not zero them.
func NewDirtyBuffer(mem memory.Allocator, size int) *memory.Buffer {
	p, ok := mem.(*pool)
	if !ok || size < smallestPooled {
		return NewBuffer(mem, size)
	}
	block, _ := p.take(size)
	return memory.NewBufferWithAllocator(block, p)
}

// OrDefault returns mem, or the default allocator when it is nil.
func OrDefault(mem memory.Allocator) memory.Allocator {
	if mem == nil {
		return memory.DefaultAllocator
	}
	return mem
}
