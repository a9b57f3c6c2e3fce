import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Map;
import org.h2.mvstore.MVStore;

/** A driver for the benchmark: keys and values in H2's MVStore. */
class Store {
    public static void main(String[] arguments) throws Exception {
        MVStore.Builder builder = new MVStore.Builder().fileName(arguments[0]).autoCommitDisabled();
        MVStore store = builder.open();
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            String answer = "ok";
            switch (words[0]) {
                case "get" -> answer = pairs(store).getOrDefault(words[1], "nil");
                case "close" -> store.close();
                case "open" -> store = builder.open();
                default -> {
                    pairs(store).put(words[1], words[2]);
                    store.commit();
                    store.sync();
                }
            }
            System.out.println(answer);
        }
        store.close();
    }

    private static Map<String, String> pairs(MVStore store) {
        return store.openMap("pairs");
    }
}
