import java.util.Map;
import java.util.Scanner;
import org.h2.mvstore.MVStore;

class Driver {
    public static void main(String[] arguments) {
        MVStore.Builder builder = new MVStore.Builder().fileName("/data/db").autoCommitDisabled();
        MVStore store = builder.open();
        Map<String, String> pairs = store.openMap("pairs");
        for (Scanner input = new Scanner(System.in); input.hasNextLine(); ) {
            String[] words = input.nextLine().split(" ");
            if (words[0].equals("get")) {
                System.out.println(pairs.get(words[1]));
                continue;
            }
            if (words[0].equals("close")) {
                store.close();
            } else if (words[0].equals("open")) {
                store = builder.open();
                pairs = store.openMap("pairs");
            } else {
                for (int at = 1; at < words.length; at += 2) {
                    if (words[0].equals("put")) pairs.put(words[at], words[at + 1]);
                    else pairs.remove(words[at]);
                }
                store.commit();
                if (System.getenv("SYNC").equals("1")) store.sync();
            }
            System.out.println("ok");
        }
        store.close();
    }
}
