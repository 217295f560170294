package tests

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/lanceflow/lanceflow/internal/testkit/testenv"
)

// browser is one tab of headless Chromium, driven over its DevTools pipe. It can reach only loopback.
type browser struct {
	*workspace
	commands, answers *os.File
	reader            *bufio.Reader
	calls             int
	session           string
}

func newBrowser(w *workspace) *browser {
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		testenv.Missing(w.t, "chromium", "install it on PATH")
	}
	profile, err := os.MkdirTemp(buildDir, "chromium-")
	require.NoError(w.t, err)
	command := exec.Command(chromium, "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync")
	if os.Geteuid() == 0 {
		command.Args = append(command.Args, "--no-sandbox")
	}
	b := &browser{workspace: w}
	theirCommands, commands, err := os.Pipe()
	require.NoError(w.t, err)
	answers, theirAnswers, err := os.Pipe()
	require.NoError(w.t, err)
	b.commands, b.answers, b.reader = commands, answers, bufio.NewReader(answers)
	command.ExtraFiles = []*os.File{theirCommands, theirAnswers}
	require.NoError(w.t, command.Start())
	theirCommands.Close()
	theirAnswers.Close()
	w.t.Cleanup(func() {
		commands.Close() // which ends Chromium
		answers.Close()
		_ = command.Wait()
	})

	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", map[string]any{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", map[string]any{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	b.call("Emulation.setDeviceMetricsOverride", map[string]any{"width": 1400, "height": 1000, "deviceScaleFactor": 1, "mobile": false}, nil)
	return b
}

func (b *browser) call(method string, params map[string]any, result any) {
	b.t.Helper()
	b.calls++
	request := map[string]any{"id": b.calls, "method": method, "params": params}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	message, err := json.Marshal(request)
	require.NoError(b.t, err)
	_, err = b.commands.Write(append(message, 0))
	require.NoError(b.t, err)
	require.NoError(b.t, b.answers.SetReadDeadline(time.Now().Add(patience)))
	for {
		message, err := b.reader.ReadBytes(0)
		require.NoError(b.t, err)
		var answer struct {
			ID            int
			Result, Error json.RawMessage
		}
		require.NoError(b.t, json.Unmarshal(message[:len(message)-1], &answer))
		if answer.ID == b.calls {
			require.Empty(b.t, string(answer.Error))
			if result != nil {
				require.NoError(b.t, json.Unmarshal(answer.Result, result))
			}
			return
		}
	}
}

// inEachFrame joins what a JavaScript function of a document returns for the page and for its frames.
func (b *browser) inEachFrame(function string) string {
	var evaluated struct{ Result struct{ Value string } }
	expression := `[document, ...[...document.querySelectorAll("iframe")].map(frame => frame.contentDocument)].filter(d => d?.body).map(` + function + `).join("\n")`
	b.call("Runtime.evaluate", map[string]any{"expression": expression}, &evaluated)
	return evaluated.Result.Value
}

// open goes to a page and waits until it shows all the texts.
func (b *browser) open(url string, texts ...string) {
	b.t.Helper()
	b.call("Page.navigate", map[string]any{"url": url}, nil)
	deadline := time.Now().Add(patience)
	for _, text := range texts {
		for {
			shown := strings.Join(strings.Fields(b.inEachFrame(`d => d.body.innerText`)), " ")
			if strings.Contains(shown, text) {
				break
			}
			require.True(b.t, time.Now().Before(deadline), "%s does not show %q:\n%s", url, text, shown)
			time.Sleep(200 * time.Millisecond)
		}
	}
}
