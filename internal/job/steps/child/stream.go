package child

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/lanceflow/lanceflow/internal/foundation/arrowx"
	"github.com/lanceflow/lanceflow/internal/foundation/failure"
	"github.com/lanceflow/lanceflow/internal/job/steps/fatal"
	"github.com/lanceflow/lanceflow/internal/job/steps/later"
)

const (
	pipeBuffer    = 64 << 10
	maxReplyBytes = 16 << 30

	// A child reports an error without exiting through a reply whose schema has these metadata keys.
	errorKey    = "lanceflow.error"
	severityKey = "lanceflow.severity"
	waitKey     = "lanceflow.retry_after"
)

func reportedError(schema *arrow.Schema) error {
	message, failed := schema.Metadata().GetValue(errorKey)
	if !failed {
		return nil
	}
	if seconds, waits := schema.Metadata().GetValue(waitKey); waits {
		wait, _ := time.ParseDuration(seconds + "s") // anything else leaves the length to us
		return later.Mark(errors.New(message), wait)
	}
	switch severity, _ := schema.Metadata().GetValue(severityKey); severity {
	case "permanent":
		return failure.Transform.Errorf("%s", message)
	case "contract":
		return fatal.Contractf("%s", message)
	}
	return errors.New(message)
}

// inputStream is the IPC stream on a child's stdin.
type inputStream struct {
	pipe     *os.File
	buffered *bufio.Writer
	encoder  *arrowx.StreamWriter
	sending  sync.WaitGroup
	written  int64 // since the start of the last batch
	broken   bool
}

func newInputStream(pipe *os.File) *inputStream {
	s := &inputStream{pipe: pipe}
	s.buffered = bufio.NewWriterSize(s, pipeBuffer)
	return s
}

func (s *inputStream) Write(data []byte) (int, error) {
	n, err := s.pipe.Write(data)
	s.written += int64(n)
	s.broken = s.broken || err != nil
	return n, err
}

// send writes a batch in the background. A broken pipe is no error here: the child's exit says more.
func (s *inputStream) send(batch arrow.RecordBatch) <-chan error {
	if s.encoder == nil {
		s.encoder = arrowx.NewStreamWriter(s.buffered, batch.Schema())
	}
	s.written = 0
	sent := make(chan error, 1)
	s.sending.Go(func() {
		if err := errors.Join(s.encoder.Write(batch), s.buffered.Flush()); err != nil && !s.broken {
			sent <- fatal.Mark(failure.Unsupported.Errorf("cannot be sent its inputs: %w", err))
		}
		close(sent)
	})
	return sent
}

// close ends the stream, giving up on a child that does not read within grace.
func (s *inputStream) close(grace time.Duration) {
	if s.pipe.SetWriteDeadline(time.Now().Add(grace)) != nil {
		closeAll(s.pipe)
	}
	s.sending.Wait()
	if s.encoder != nil {
		_ = s.encoder.Close()
		_ = s.buffered.Flush()
	}
	closeAll(s.pipe)
}

// reply is a batch from the child, or the reason why there will be no more.
type reply struct {
	batch arrow.RecordBatch
	err   error
}

// readReplies decodes a child's stdout. One stream may follow another, which lets a child change its schema.
func readReplies(pipe *os.File, replies chan<- reply) {
	defer close(replies)
	defer closeAll(pipe)
	output := &outputStream{pipe: pipe}
	buffered := bufio.NewReaderSize(output, pipeBuffer)
	var err error
	for err == nil {
		err = readStream(buffered, replies)
		if output.err != nil && !fatal.Is(err) {
			err = output.err
		} else if err != nil && !fatal.Is(err) {
			err = fatal.Contractf("wrote an invalid Arrow IPC stream on stdout: %w", err)
		}
	}
	replies <- reply{err: err}
}

// outputStream remembers that the pipe has ended, which the IPC reader does not tell from the end of a stream.
type outputStream struct {
	pipe *os.File
	err  error
}

func (s *outputStream) Read(data []byte) (n int, err error) {
	n, s.err = s.pipe.Read(data)
	return n, s.err
}

func readStream(output *bufio.Reader, replies chan<- reply) error {
	options := []ipc.Option{ipc.WithAllocator(arrowx.Pool), ipc.WithBodySizeLimit(maxReplyBytes)}
	// Asked first, so that the reader does not bury the plain message under its own.
	if err := expectMessage(output); err != nil {
		return err
	}
	stream, err := ipc.NewReaderFromMessageReader(textGuard{ipc.NewMessageReader(output, options...), output}, options...)
	if err != nil {
		return err
	}
	defer stream.Release()
	for stream.Next() {
		batch := stream.RecordBatch()
		if err := arrowx.ValidateDecoded(batch); err != nil {
			return err
		}
		batch.Retain()
		replies <- reply{batch: batch}
	}
	return stream.Err()
}

// textGuard looks ahead of each message, where printed text would be taken for a length to wait for.
type textGuard struct {
	ipc.MessageReader
	output *bufio.Reader
}

func (g textGuard) Message() (*ipc.Message, error) {
	if err := expectMessage(g.output); err != nil {
		return nil, err
	}
	return g.MessageReader.Message()
}

func expectMessage(output *bufio.Reader) error {
	const messageStart = 0xff
	first, err := output.Peek(1)
	if err != nil {
		return io.ErrUnexpectedEOF
	}
	if first[0] == messageStart {
		return nil
	}
	text, _ := output.Peek(min(output.Buffered(), 200))
	if bytes.HasPrefix(text, []byte("ARROW1")) {
		return fatal.Contractf("wrote the Arrow IPC file format on stdout: write the stream format instead")
	}
	text, _, _ = bytes.Cut(text, []byte{messageStart})
	return fatal.Contractf("printed %q on stdout, which must carry only the Arrow IPC stream: print to stderr instead", text)
}
