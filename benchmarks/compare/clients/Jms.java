// ActiveMQ's publisher and subscriber. They speak the lines that __init__.py describes, and read
// the workload's plan from a file. Attributes are message properties, which selectors can see.

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.*;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicInteger;
import javax.jms.*;
import org.apache.activemq.ActiveMQConnectionFactory;
import org.apache.activemq.command.ActiveMQMessage;

@SuppressWarnings("unchecked")
public class Jms {
    static final int SILENCE_SECONDS = 60;
    static final ObjectMapper JSON = new ObjectMapper();
    static final BufferedReader INPUT = new BufferedReader(new InputStreamReader(System.in));

    record Planned(Map<String, Object> event, Integer subscription) {}

    static final List<Planned> plan = new ArrayList<>();
    static BufferedReader planFile;

    public static void main(String[] arguments) throws Exception {
        var setup = hear();
        planFile = new BufferedReader(new FileReader((String) setup.get("plan")));
        var factory = new ActiveMQConnectionFactory("tcp://127.0.0.1:" + setup.get("port"));
        factory.setUseAsyncSend(true);
        factory.setCopyMessageOnSend(false);
        factory.setOptimizeAcknowledge(true);
        factory.setAlwaysSessionAsync(false);
        factory.setWatchTopicAdvisories(false);
        var connection = factory.createConnection();
        var session = connection.createSession(false, Session.DUPS_OK_ACKNOWLEDGE);
        var topic = session.createTopic((String) setup.get("topic"));
        if (setup.get("role").equals("publisher")) publish(session, topic);
        else subscribe(connection, session, topic, (List<String>) setup.get("selectors"));
    }

    static void publish(Session session, Topic topic) throws Exception {
        var producer = session.createProducer(topic);
        producer.setDeliveryMode(DeliveryMode.NON_PERSISTENT);
        producer.setDisableMessageID(true);
        producer.setDisableMessageTimestamp(true);
        say(Map.of());
        while (true) {
            var trial = nextTrial();
            say(Map.of());
            hear();
            double began = now();
            for (var planned : trial) {
                var message = (ActiveMQMessage) session.createMessage();
                message.setProperties(planned.event());
                producer.send(message);
            }
            hear();
            say(Map.of("began", began, "departures", List.of()));
        }
    }

    static void subscribe(Connection connection, Session session, Topic topic,
            List<String> selectors) throws Exception {
        var due = new ArrayList<ConcurrentLinkedQueue<Map<String, Object>>>();
        var remaining = new AtomicInteger();
        var outcomes = new LinkedBlockingQueue<Map<String, Object>>();
        double began = now();
        for (var selector : selectors) {
            var queue = new ConcurrentLinkedQueue<Map<String, Object>>();
            due.add(queue);
            session.createConsumer(topic, selector).setMessageListener(message -> {
                Map<String, Object> event = attributes(message), expected = queue.poll();
                if (!event.equals(expected))
                    outcomes.add(Map.of("fault", event + " came when " + expected + " was due"));
                else if (remaining.decrementAndGet() == 0)
                    outcomes.add(Map.of("finished", now(), "arrivals", List.of()));
            });
        }
        // Started last, since adding a listener to a running session restarts all its consumers.
        connection.start();
        say(Map.of("seconds", now() - began));
        while (true) {
            for (var planned : nextTrial()) {
                if (planned.subscription() == null) continue;
                due.get(planned.subscription()).add(planned.event());
                remaining.incrementAndGet();
            }
            say(Map.of());
            hear();
            Map<String, Object> outcome = null;
            while (outcome == null) {
                int before = remaining.get();
                outcome = outcomes.poll(SILENCE_SECONDS, TimeUnit.SECONDS);
                if (outcome == null && remaining.get() == before)
                    outcome = Map.of("fault", before + " events never came");
            }
            say(outcome);
        }
    }

    static Map<String, Object> attributes(Message message) {
        try {
            var event = new HashMap<String, Object>();
            for (var name : ((ActiveMQMessage) message).getProperties().keySet())
                event.put(name, message.getObjectProperty(name));
            return event;
        } catch (IOException | JMSException error) {
            return Map.of("unreadable", error.toString());
        }
    }

    static List<Planned> nextTrial() throws IOException {
        int count = (Integer) hear().get("count");
        while (plan.size() < count) {
            var pair = JSON.readValue(planFile.readLine(), List.class);
            plan.add(new Planned((Map<String, Object>) pair.get(0), (Integer) pair.get(1)));
        }
        return plan.subList(0, count);
    }

    static Map<String, Object> hear() throws IOException {
        var line = INPUT.readLine();
        if (line == null) System.exit(0);
        return JSON.readValue(line, Map.class);
    }

    static void say(Map<String, Object> answer) throws IOException {
        System.out.println(JSON.writeValueAsString(answer));
    }

    static double now() {
        return System.nanoTime() / 1e9;
    }
}
