// The requests of store.yaml, for the store whose file is built with this one.
package main

import (
	"bufio"
	"bytes"
	"fmt"
	"log"
	"os"
)

// A key and its new value. A nil value deletes the key.
type change struct{ key, value []byte }

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	db := open("/data/db")
	for input := bufio.NewReader(os.Stdin); ; {
		line, err := input.ReadBytes('\n')
		if err != nil {
			return
		}
		switch words := bytes.Fields(line); string(words[0]) {
		case "get":
			fmt.Printf("%s\n", db.get(words[1]))
			continue
		case "put":
			var changes []change
			for at := 1; at < len(words); at += 2 {
				changes = append(changes, change{words[at], words[at+1]})
			}
			err = db.write(changes)
		case "delete":
			err = db.write([]change{{words[1], nil}})
		default:
			err = db.compact()
		}
		if err != nil {
			fmt.Printf("error %q\n", err)
		} else {
			fmt.Println("ok")
		}
	}
}
