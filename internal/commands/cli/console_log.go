package cli

import (
	"context"
	"fmt"
	"io"
	"log/slog"

	"github.com/lanceflow/lanceflow/internal/foundation/text"
)

// logger shows a local worker's log as a person wants it: what a transform printed, after its name.
func (c *console) logger() *slog.Logger { return slog.New(plainHandler{out: c}) }

type plainHandler struct {
	out    io.Writer
	prefix string
}

func (h plainHandler) Enabled(_ context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo
}

func (h plainHandler) WithGroup(string) slog.Handler { return h }

func (h plainHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	for _, attr := range attrs {
		if attr.Key == "transform" {
			h.prefix = "[" + attr.Value.String() + "] "
		}
	}
	return h
}

func (h plainHandler) Handle(_ context.Context, record slog.Record) error {
	line := h.prefix + record.Message
	for attr := range record.Attrs {
		line += " " + attr.String()
	}
	_, err := fmt.Fprintln(h.out, text.Terminal(line))
	return err
}
