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
	blocks      = sync.Pool{New: func() any { return newBlock() }}
)

// block is memory that starts on a page boundary, as uncached writes need. Its bytes last only as long as it does.
type block struct{ bytes []byte }

// blockWriter writes a large file in whole blocks, in the background. After an error it accepts no more.
type blockWriter struct {
	file     *os.File
	uncached bool

	head     *bufio.Writer
	headRoom int
	filling  *block
	queue    chan *block // nil while no goroutine is writing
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
			w.filling = blocks.Get().(*block)
		}
		n := min(len(p)-written, blockBytes-len(w.filling.bytes))
		w.filling.bytes, written = append(w.filling.bytes, p[written:written+n]...), written+n
		if len(w.filling.bytes) == blockBytes {
			w.send()
		}
	}
	return written, w.err
}

func (w *blockWriter) send() {
	if w.queue == nil {
		w.queue, w.stopped = make(chan *block, 1), make(chan error, 1)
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
func writeBlocks(file *os.File, queue <-chan *block, uncached bool) error {
	uncached = uncached && bypassCache(file, true) == nil
	offset := int64(headBytes)
	for b := range queue {
		n, err := file.Write(b.bytes)
		if uncached && errors.Is(err, syscall.EINVAL) { // the device wants a coarser alignment
			if uncached, err = false, bypassCache(file, false); err == nil {
				_, err = file.Write(b.bytes[n:])
			}
		}
		b.recycle()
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

func (b *block) recycle() {
	b.bytes = b.bytes[:0]
	blocks.Put(b)
}

func (w *blockWriter) wait() {
	if w.queue != nil {
		close(w.queue)
		w.err, w.queue = <-w.stopped, nil
	}
}

// finish writes all that is left. Nothing but release may follow.
func (w *blockWriter) finish() error {
	if w.wait(); w.err == nil && w.filling != nil {
		_, w.err = w.file.Write(w.filling.bytes)
	} else if w.err == nil {
		w.err = w.head.Flush()
	}
	return w.err
}

// release returns once the file is no longer in use.
func (w *blockWriter) release() {
	if w.wait(); w.filling != nil {
		w.filling.recycle()
	}
	w.head.Reset(nil)
	headBuffers.Put(w.head)
}
