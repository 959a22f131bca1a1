package transfer

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"treepo/internal/device/cuda/nccl"
)

// vLLM's trainer leaves NCCL's id, pickled, in a TCPStore of PyTorch. These are that protocol's numbers.
const (
	queryValidate = 0
	queryGet      = 3
	queryAdd      = 4
	queryWait     = 6
	storeMagic    = 0x3c85f7ce

	arrivalsKey = "init/" // the store's owner waits for all ranks to count themselves there
	idKey       = "/broadcast_from/0/0"
)

// fetchID retries until the store listens, since the trainer opens it only while its HTTP request is under way.
func fetchID(ctx context.Context, address string) (nccl.ID, error) {
	var dialer net.Dialer
	for {
		conn, err := dialer.DialContext(ctx, "tcp", address)
		if err == nil {
			defer conn.Close()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			return readID(conn)
		}
		if _, unknown := errors.AsType[*net.DNSError](err); unknown {
			return nccl.ID{}, err
		}
		select {
		case <-ctx.Done():
			return nccl.ID{}, err
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func readID(store io.ReadWriter) (id nccl.ID, err error) {
	order := binary.LittleEndian
	text := func(query []byte, s string) []byte { return append(order.AppendUint64(query, uint64(len(s))), s...) }
	ask := func(query []byte, answer any) {
		if err == nil {
			_, err = store.Write(query)
		}
		if err == nil {
			err = binary.Read(store, order, answer)
		}
	}
	var length uint64
	greeting := order.AppendUint32([]byte{queryValidate}, storeMagic) // it has no answer
	ask(order.AppendUint64(text(append(greeting, queryAdd), arrivalsKey), 1), new(int64))
	ask(text(order.AppendUint64([]byte{queryWait}, 1), idKey), new(byte))
	ask(text([]byte{queryGet}, idKey), &length)
	pickle := make([]byte, min(length, 1<<12))
	if err == nil {
		_, err = io.ReadFull(store, pickle)
	}
	if err != nil {
		return id, fmt.Errorf("the trainer's TCPStore broke off: %w", err)
	}
	// The pickle is never run. Its one string of bytes is the id: the opcode SHORT_BINBYTES, and its length.
	_, rest, _ := bytes.Cut(pickle, []byte{'C', byte(len(id))})
	if copy(id[:], rest) < len(id) {
		return id, errors.New("the trainer's TCPStore holds no NCCL unique id")
	}
	return id, nil
}
