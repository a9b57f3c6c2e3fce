import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.RandomAccessFile;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;

/** A driver for the benchmark: a log with a checksum on each line. */
class Store {
    private final RandomAccessFile file;
    private final Map<String, String> pairs = new HashMap<>();

    Store(String path) throws IOException {
        file = new RandomAccessFile(path, "rw");
        byte[] bytes = new byte[(int) file.length()];
        file.readFully(bytes);
        String[] lines = new String(bytes, StandardCharsets.ISO_8859_1).split("\n", -1);
        long end = 0;
        for (int at = 0; at < lines.length - 1; end += lines[at++].length() + 1) {
            String[] words = lines[at].split(" ");
            if (words.length != 3 || !lines[at].equals(record(words[1], words[2]))) break;
            pairs.put(words[1], words[2]);
        }
        file.setLength(end);
        file.seek(end);
    }

    static String record(String key, String value) {
        return String.join(" ", Integer.toString(String.join(" ", key, value).hashCode()), key, value);
    }

    void put(String key, String value) throws IOException {
        file.writeBytes(record(key, value).concat("\n"));
        file.getFD().sync();
        pairs.put(key, value);
    }

    public static void main(String[] arguments) throws IOException {
        Store store = new Store(arguments[0]);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            String answer = "ok";
            switch (words[0]) {
                case "get" -> answer = store.pairs.getOrDefault(words[1], "nil");
                case "close" -> store.file.close();
                case "open" -> store = new Store(arguments[0]);
                default -> store.put(words[1], words[2]);
            }
            System.out.println(answer);
        }
    }
}
