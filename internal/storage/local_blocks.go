package storage

import (
	"bufio"
	"errors"
	"os"
	"sync"
	"syscall"
)

const (
	// headBytes of a file pass through a small buffer, which is all that most files need.
	headBytes = 1 << 20
	// blockBytes is the unit of writing after that. The kernel spends half as much on aligned stretches as on ragged ones.
	blockBytes = 4 << 20
)

var (
	headBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, 64<<10) }}
	// Go puts allocations of this size on a page boundary, as uncached writes need.
	blocks = sync.Pool{New: func() any { return new([blockBytes]byte) }}
)

// blockWriter writes a large file in whole blocks, in the background. After an error it accepts no more.
type blockWriter struct {
	file     *os.File
	uncached bool

	head     *bufio.Writer
	headRoom int
	filling  []byte
	queue    chan []byte // nil while no goroutine is writing
	stopped  chan error
	err      error
}

func newBlockWriter(file *os.File, uncached bool) *blockWriter {
	head := headBuffers.Get().(*bufio.Writer)
	head.Reset(file)
	return &blockWriter{file: file, uncached: uncached, head: head, headRoom: headBytes}
}

func (w *blockWriter) Write(p []byte) (written int, _ error) {
	if w.headRoom > 0 && w.err == nil {
		written, w.err = w.head.Write(p[:min(len(p), w.headRoom)])
		if w.headRoom -= written; w.headRoom == 0 {
			w.err = w.head.Flush()
		}
	}
	for written < len(p) && w.err == nil {
		if w.filling == nil {
			w.filling = blocks.Get().(*[blockBytes]byte)[:0]
		}
		n := min(len(p)-written, blockBytes-len(w.filling))
		w.filling, written = append(w.filling, p[written:written+n]...), written+n
		if len(w.filling) == blockBytes {
			w.send()
		}
	}
	return written, w.err
}

func (w *blockWriter) send() {
	if w.queue == nil {
		w.queue, w.stopped = make(chan []byte, 1), make(chan error, 1)
		go func() { w.stopped <- writeBlocks(w.file, w.queue, w.uncached) }()
	}
	select {
	case w.queue <- w.filling:
		w.filling = nil
	case w.err = <-w.stopped:
		w.queue = nil
	}
}

// writeBlocks leaves the file in its ordinary mode, for a last write of any size.
func writeBlocks(file *os.File, queue <-chan []byte, uncached bool) error {
	uncached = uncached && bypassCache(file, true) == nil
	offset := int64(headBytes)
	for block := range queue {
		n, err := file.Write(block)
		if uncached && errors.Is(err, syscall.EINVAL) { // the device wants a coarser alignment
			if uncached, err = false, bypassCache(file, false); err == nil {
				_, err = file.Write(block[n:])
			}
		}
		recycle(block)
		if err != nil {
			return err
		}
		if !uncached { // The disk works while we compute, and the final sync has little left to do.
			startWriteBack(file, offset, blockBytes)
		}
		offset += blockBytes
	}
	if uncached {
		return bypassCache(file, false)
	}
	return nil
}

func recycle(block []byte) { blocks.Put((*[blockBytes]byte)(block[:blockBytes])) }

func (w *blockWriter) wait() {
	if w.queue != nil {
		close(w.queue)
		w.err, w.queue = <-w.stopped, nil
	}
}

// finish writes all that is left. Nothing but release may follow.
func (w *blockWriter) finish() error {
	if w.wait(); w.err == nil && len(w.filling) > 0 {
		_, w.err = w.file.Write(w.filling)
	} else if w.err == nil {
		w.err = w.head.Flush()
	}
	return w.err
}

// release returns once the file is no longer in use.
func (w *blockWriter) release() {
	if w.wait(); w.filling != nil {
		recycle(w.filling)
	}
	w.head.Reset(nil)
	headBuffers.Put(w.head)
}
